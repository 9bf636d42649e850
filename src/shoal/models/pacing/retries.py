import time

from shoal.core.errors import AgentError
from shoal.models.catalog import ModelSpec
from shoal.models.pacing.limiter import back_off
from shoal.models.pacing.outage_deadline import OutageDeadline, gave_up
from shoal.models.pacing.outages import Outage
from shoal.models.wire_formats.failures import CallError

_REJECTED_TRIES, _BILLED_TRIES, _FREE_TRIES = 3, 4, 5
_SHARED_SECONDS = 15 * 60.0
"""How long a conversation is kept while every other real call fails too, and only probes are answered."""
_BUSY = (429, 503, 529)


class Retries:
    """The failures of one call, which tell a conversation that a model cannot serve from a provider in trouble.

    A failure counts against the conversation only if the model answered something else right afterwards.
    """

    def __init__(self, spec: ModelSpec, outage: Outage, deadline: OutageDeadline) -> None:
        self._spec, self._outage, self._deadline = spec, outage, deadline
        self._error: CallError | None = None
        self._in_a_row = self._alone = 0
        """Failures that an answer followed, and those among them that no other conversation shared."""
        self._was_busy = False
        self._since = self._failed_at = 0.0

    def delay_after(self, error: CallError) -> float:
        """Seconds to stand back, so that other conversations go first."""
        self._error, self._failed_at = error, time.monotonic()
        return back_off(self._in_a_row + 1)

    def final_failure(self) -> CallError | None:
        """The failure that ends the conversation, if any. Ask when the model is open again."""
        error, outage, self._error = self._error, self._outage, None
        if not error or outage.answered_at < self._failed_at:
            return None
        if outage.down_at > self._failed_at:
            self._in_a_row = 0
            return None
        is_busy = error.status in _BUSY or (error.kind == "unavailable" and not error.status)
        if not self._in_a_row or is_busy != self._was_busy:
            self._in_a_row, self._alone, self._was_busy, self._since = 0, 0, is_busy, self._failed_at
        self._in_a_row += 1
        tries = _REJECTED_TRIES if error.kind == "rejected" else _BILLED_TRIES if error.billed else _FREE_TRIES
        if error.kind == "rejected" or not (is_busy or len(outage.failing) > 1):
            self._alone += 1
            return error if self._alone >= tries else None
        lasted = self._failed_at - self._since
        if lasted >= (longest := self._deadline.for_outage(self._spec, error)):
            raise gave_up(self._spec, error, longest)
        return error if not is_busy and lasted >= _SHARED_SECONDS and self._in_a_row >= tries else None


def ends_alone(spec: ModelSpec, error: CallError) -> AgentError:
    return AgentError(
        f"{spec.id} kept failing on one conversation, though it answered other requests ({error.detail}).",
        "If the model is just slow, raise its timeout." if error.kind == "timeout" else "",
    )
