from collections.abc import Collection, Iterable
from typing import NamedTuple

from shoal.core.errors import RunError
from shoal.core.work import PROBE
from shoal.journal.pauses import Pauses
from shoal.models.budget.claim import BudgetClaim
from shoal.models.catalog import ModelSpec
from shoal.models.pacing.limiter import Limiter, Permit
from shoal.models.pacing.outage_deadline import OutageDeadline, ends_endpoint
from shoal.models.pacing.outages import Outage, RateLimits
from shoal.models.wire_formats.failures import CallError

REFUSALS = ("rate limit", "quota")


class Sent(NamedTuple):
    """A request that has gone out."""

    spec: ModelSpec
    claim: BudgetClaim
    permit: Permit
    moment: float


class Endpoint:
    """What the models at one address have in common, and what each outcome of a call means for them."""

    def __init__(self, specs: Collection[ModelSpec], sockets: int, deadline: OutageDeadline, pauses: Pauses) -> None:
        self._deadline, self._pauses = deadline, pauses
        self.limiter = Limiter(
            _lowest([sockets, *(spec.concurrency for spec in specs)]),
            _lowest(spec.requests_per_minute for spec in specs),
        )
        self._rate_limits = RateLimits(next(iter(specs)).endpoint, self.limiter, deadline, pauses)
        self._outages = {spec.id: Outage(spec, deadline, pauses) for spec in specs}
        self._of_roles = frozenset(self._outages)

    def outage(self, spec: ModelSpec) -> Outage:
        if spec.id not in self._outages:  # A program may ask for a cheaper model than its own.
            self._outages[spec.id] = Outage(spec, self._deadline, self._pauses)
        return self._outages[spec.id]

    def is_the_requests_fault(self, spec: ModelSpec, error: CallError) -> bool:
        """Whether no retry can help. A rejection may be the provider's fault if such a request has succeeded."""
        if error.kind != "rejected":
            return error.kind == "overflow"
        has_answered = self._deadline.has_answered if spec.program else self._deadline.endpoint_has_answered
        return error.filtered or not has_answered(spec)

    def answered(self, sent: Sent) -> None:
        if sent.claim.role != PROBE:
            self.limiter.succeeded()
            self._rate_limits.answered()
        self.outage(sent.spec).answered(sent.moment, is_probe=sent.claim.role == PROBE)

    def failed(self, sent: Sent, error: CallError) -> None:
        """Hold calls back as `error` demands, or raise the error that stops the run. The call must hold its permit."""
        if self._may_be_temporary(sent, error):
            error.kind = "unavailable"
        if fatal := ends_endpoint(sent.spec, error) or self._hold_back(sent, error):
            self.limiter.fail(fatal)
            raise fatal from None

    def _may_be_temporary(self, sent: Sent, error: CallError) -> bool:
        """Whether a 404 may be a router's, or a 403 a firewall's, since the model has just answered."""
        is_forbidden = error.kind == "key" and error.status == 403 and sent.claim.role != PROBE
        return (is_forbidden or error.kind == "model") and sent.spec.id in self._deadline.answering

    def _hold_back(self, sent: Sent, error: CallError) -> RunError | None:
        outage = self.outage(sent.spec)
        if error.kind in REFUSALS:
            self.limiter.throttled(sent.permit, error.retry_after)
            if (fatal := self._rate_limits.refused(sent.spec, error)) or not error.billed:
                return fatal
        if sent.claim.role == PROBE:
            return outage.probe_failed(sent.moment, error)
        if self.is_the_requests_fault(sent.spec, error):
            return None
        self.limiter.faltered(anew=(anew := not outage.knew_of(sent.moment)))
        fatal = outage.call_failed(sent.claim.agent, sent.moment, error)
        if anew and error.billed:  # Each model must answer a probe of its own, since one may be down alone.
            for model, each in self._outages.items():
                if model in self._of_roles or model in self._deadline.answering:  # The key may lack any other.
                    each.close(needs_probe=True)
        return fatal


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)
