import math
import time
from collections.abc import Collection
from functools import cached_property

from shoal.core.errors import RunError
from shoal.core.work import PROBE
from shoal.journal.events import Replied, Reserved, SessionStarted, Settled
from shoal.journal.reader import JournalReader
from shoal.models.catalog import ModelSpec
from shoal.models.wire_formats.failures import CallError

WITHOUT_TIME_LIMIT = 30 * 60.0
UNPROVEN = 120.0
"""The wait for what has never answered, whose address or settings are most likely wrong."""


class OutageDeadline:
    """How long a run waits for a provider that is down or refuses calls."""

    def __init__(self, journal: JournalReader, specs: Collection[ModelSpec], outage: float | None) -> None:
        self._journal, self._specs, self._outage = journal, specs, outage
        self._deadline: float | None = None
        self.answering: set[str] = set()
        """The ids of the models that have answered a real call in this session."""

    def end_in(self, seconds: float) -> None:
        """Note that the run has a time limit, and this much of it left."""
        self._deadline = time.monotonic() + seconds

    @property
    def time_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    @property
    def without_time_limit(self) -> float:
        """The longest wait for a rate limit or a quota, which `limits.outage` can only lengthen."""
        return max(WITHOUT_TIME_LIMIT, self._outage or 0)

    def for_outage(self, spec: ModelSpec, error: CallError) -> float:
        if self._outage is not None:
            return self._outage
        is_proven = self.has_answered(spec) if error.kind == "rejected" else self.endpoint_has_answered(spec)
        return self.for_refusals(spec) if is_proven else UNPROVEN

    def for_refusals(self, spec: ModelSpec) -> float:
        """The longest wait for a rate limit. It is endless if the time limit will end the run."""
        return math.inf if self._deadline is not None and self.endpoint_has_answered(spec) else self.without_time_limit

    def has_answered(self, spec: ModelSpec) -> bool:
        return spec.id in self.answering or spec.id in self._answered_earlier

    def endpoint_has_answered(self, spec: ModelSpec) -> bool:
        return any(self.has_answered(each) for each in (spec, *self._specs) if each.endpoint == spec.endpoint)

    @cached_property
    def _answered_earlier(self) -> set[str]:
        """The ids of the models that answered in earlier sessions, unless the run has new addresses."""
        answered: set[str] = set()
        addresses: set[str] = set()
        calls: dict[tuple[str, str], str] = {}
        for event in self._journal.events(SessionStarted, Reserved, Settled, Replied):
            if isinstance(event, SessionStarted):
                given = {url for model in event.config.get("models", {}).values() if (url := model.get("base_url"))}
                answered, addresses = answered if given <= addresses else set(), given
            elif isinstance(event, Reserved):
                calls[event.agent, event.key] = "" if event.role == PROBE else event.model
            elif isinstance(event, Replied) or (isinstance(event, Settled) and event.usage):
                answered.add(calls.pop((event.agent, event.key), ""))
        return answered


def gave_up(spec: ModelSpec, error: CallError, seconds: float) -> RunError:
    return RunError(
        f"{spec.id} at {spec.endpoint} was unavailable for {seconds:g} s ({error.detail}).",
        "Check the address and the service, then resume. limits.outage sets how long Shoal waits.",
    )


def ends_endpoint(spec: ModelSpec, error: CallError) -> RunError | None:
    """The error to stop the run with, if no wait is known to help."""
    if error.kind == "key" and spec.sign_in:
        problem, remedy = f"did not accept your {spec.sign_in.name}", spec.sign_in.remedy
    elif error.kind == "key" and spec.key:
        problem, remedy = f"refused the key in {spec.key_variable}", f"Set it to a key that may use {spec.name}"
    elif error.kind == "key":
        problem, remedy = "wants a key", "Set the model's api_key_env to a variable that holds one"
    elif error.kind == "model":
        problem, remedy = f"does not know the model {spec.name}", "Correct the model's name or its base_url"
    elif error.kind == "quota" and not error.retry_after:
        problem, remedy = "says that the quota is spent", "Add credit, wait for the quota or name another model"
    else:
        return None
    return RunError(f"{spec.endpoint} {problem} ({error.detail}).", f"{remedy}, then resume.")
