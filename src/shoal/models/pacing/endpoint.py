"""What the models at one address have in common, and what each outcome of a call means for them."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from shoal.core.errors import RunError
from shoal.core.work import PROBE
from shoal.journal.pauses import Pauses
from shoal.models.budget.claim import Claim
from shoal.models.catalog import ModelSpec
from shoal.models.pacing.limiter import Limiter, Place
from shoal.models.pacing.outage_deadline import OutageDeadline, ends_endpoint
from shoal.models.pacing.outages import Outage, Refusals
from shoal.models.providers.failures import CallError

REFUSALS = ("rate limit", "quota")


class Sent(NamedTuple):
    """A request that has gone out."""

    spec: ModelSpec
    claim: Claim
    place: Place
    moment: float


class Endpoint:
    def __init__(self, specs: Collection[ModelSpec], sockets: int, patience: OutageDeadline, pauses: Pauses) -> None:
        self._patience, self._pauses = patience, pauses
        self.limiter = Limiter(
            _lowest([sockets, *(spec.concurrency for spec in specs)]),
            _lowest(spec.requests_per_minute for spec in specs),
        )
        self._refusals = Refusals(next(iter(specs)).endpoint, self.limiter, patience, pauses)
        self._outages = {spec.id: Outage(spec, patience, pauses) for spec in specs}
        self._of_roles = frozenset(self._outages)

    def outage(self, spec: ModelSpec) -> Outage:
        if spec.id not in self._outages:  # A program may ask for a cheaper model than its own.
            self._outages[spec.id] = Outage(spec, self._patience, self._pauses)
        return self._outages[spec.id]

    def is_the_requests_fault(self, spec: ModelSpec, error: CallError) -> bool:
        """A rejection may be the provider's own fault, unless nothing shows that such a request can succeed."""
        if error.kind != "rejected":
            return error.kind == "overflow"
        has_answered = self._patience.has_answered if spec.program else self._patience.endpoint_has_answered
        return error.filtered or not has_answered(spec)

    def answered(self, sent: Sent) -> None:
        if sent.claim.role != PROBE:
            self.limiter.succeeded()
            self._refusals.answered()
        self.outage(sent.spec).answered(sent.moment, is_probe=sent.claim.role == PROBE)

    def failed(self, sent: Sent, error: CallError) -> None:
        """Hold calls back as `error` demands, or raise the error that stops the run. The call must hold its place."""
        if self._may_pass(sent, error):
            error.kind = "unavailable"
        if fatal := ends_endpoint(sent.spec, error) or self._hold_back(sent, error):
            self.limiter.fail(fatal)
            raise fatal from None

    def _may_pass(self, sent: Sent, error: CallError) -> bool:
        """Where a model has just answered, a 404 may be a router's, and a 403 a firewall's about one request."""
        is_forbidden = error.kind == "key" and error.status == 403 and sent.claim.role != PROBE
        return (is_forbidden or error.kind == "model") and sent.spec.id in self._patience.answering

    def _hold_back(self, sent: Sent, error: CallError) -> RunError | None:
        outage = self.outage(sent.spec)
        if error.kind in REFUSALS:
            self.limiter.throttled(sent.place, error.retry_after)
            if (fatal := self._refusals.refused(sent.spec, error)) or not error.billed:
                return fatal
        if sent.claim.role == PROBE:
            return outage.probe_failed(sent.moment, error)
        if self.is_the_requests_fault(sent.spec, error):
            return None
        self.limiter.faltered(anew=(anew := not outage.knew_of(sent.moment)))
        fatal = outage.call_failed(sent.claim.agent, sent.moment, error)
        if anew and error.billed:  # Each model must answer a probe of its own, since one may be down alone.
            for model, each in self._outages.items():
                if model in self._of_roles or model in self._patience.answering:  # The key may lack any other.
                    each.close(needs_probe=True)
        return fatal


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)
