"""What follows a failed attempt: a wait, or an error for whoever can act on it."""

import time

from shoal.core.errors import AgentError, ContextOverflowError, RunError
from shoal.models.catalog import ModelSpec
from shoal.models.failures import CallError
from shoal.models.limiter import back_off

TRIES = 3
"""For failures that may be billed."""
RATE_LIMIT_PATIENCE = 30 * 60.0


class Retries:
    """The failures of one call so far."""

    def __init__(self, spec: ModelSpec, outage: float) -> None:
        self._spec = spec
        self._outage = outage
        self._billed = 0
        self._unavailable = 0
        self._unavailable_since = 0.0

    def delay_after(self, error: CallError) -> float:
        """Seconds to wait before the next attempt. Raises if there is to be none."""
        if error.kind == "overflow":
            raise ContextOverflowError(f"{self._spec.id} refused the request as too long ({error.detail}).")
        if error.kind == "unavailable" and not error.billed:
            return self._outage_delay(error)
        self._unavailable = 0
        if error.kind == "rate limit" and not error.billed:
            return 0.0  # The limiter does the waiting, for everyone.
        self._billed += 1
        if self._billed < TRIES:
            return 0.0 if error.kind == "timeout" else back_off(self._billed)
        if error.kind == "timeout":
            raise AgentError(
                f"{self._spec.id} timed out ({error.detail}); {TRIES} tries failed.",
                "If the model is just slow, raise its timeout.",
            )
        raise AgentError(f"{self._spec.id} sent a broken reply ({error.detail}); {TRIES} tries failed.")

    def _outage_delay(self, error: CallError) -> float:
        now = time.monotonic()
        if not self._unavailable:
            self._unavailable_since = now
        self._unavailable += 1
        left = self._unavailable_since + self._outage - now
        if left <= 0:
            raise RunError(
                f"{self._spec.id} at {self._spec.endpoint} was unavailable for {self._outage:g} s ({error.detail}).",
                "Check the address and the service, then resume. limits.outage sets how long Shoal waits.",
            )
        return min(left, max(back_off(self._unavailable), error.retry_after or 0))


def ends_endpoint(spec: ModelSpec, error: CallError, refused_for: float) -> RunError | None:
    """The error to stop the run with, if no call to this endpoint can succeed for now."""
    if error.kind == "key" and spec.key:
        problem, remedy = f"refused the key in {spec.key_variable}", f"Set it to a key that may use {spec.name}"
    elif error.kind == "key":
        problem, remedy = "wants a key", "Set the model's api_key_env to a variable that holds one"
    elif error.kind == "model":
        problem, remedy = f"does not know the model {spec.name}", "Correct the model's name or its base_url"
    elif error.kind == "quota":
        problem, remedy = "says that the quota is spent", "Add credit, wait for the quota or name another model"
    elif error.kind == "rate limit" and max(refused_for, error.retry_after or 0) > RATE_LIMIT_PATIENCE:
        problem = f"holds calls back for more than {RATE_LIMIT_PATIENCE / 60:g} minutes"
        remedy = "Wait for the rate limit to lift or name another model"
    else:
        return None
    return RunError(f"{spec.endpoint} {problem} ({error.detail}).", f"{remedy}, then resume.")
