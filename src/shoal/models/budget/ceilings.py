import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from shoal.core.errors import AgentError
from shoal.core.work import Ceiling
from shoal.models.budget.claim import BudgetClaim, units


class Ceilings:
    """Limits on what parts of a run may spend. Nothing is set aside: what one part leaves, the others can use."""

    def __init__(self) -> None:
        self._spent: Counter[str] = Counter()
        self._held: Counter[str] = Counter()
        self._freed: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def charge(self, accounts: Iterable[str], usd: float | None) -> None:
        for account in accounts:
            self._spent[account] += units(usd)

    def used_share(self, ceilings: Iterable[Ceiling]) -> float:
        return max((self._spent[each.account] / max(1, units(each.usd)) for each in ceilings), default=0.0)

    def left(self, ceilings: Iterable[Ceiling]) -> int | None:
        """The units of money that the tightest of them leaves."""
        return min((units(each.usd) - self._spent[each.account] for each in ceilings), default=None)

    def in_the_way(self, ceilings: Iterable[Ceiling], usd: float | None, with_held: bool = False) -> Ceiling | None:
        """A ceiling that rules a call out for good or, `with_held`, until calls in flight settle."""
        for ceiling in ceilings if usd else ():
            taken = self._spent[ceiling.account] + (self._held[ceiling.account] if with_held else 0)
            if taken + units(usd) > units(ceiling.usd):
                return ceiling
        return None

    @asynccontextmanager
    async def holding(self, claim: BudgetClaim, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        """Keep room for a call's worst case. Raises AgentError if there can never be any."""
        has_waited, ceilings = False, claim.ceilings
        while True:
            claim.shrink(self.left(ceilings))
            if not (tight := self.in_the_way(ceilings, usd := claim.usd, with_held=True)):
                break
            if spent := self.in_the_way(ceilings, usd):
                raise AgentError(
                    f"a spending ceiling of ${spent.usd:g} leaves no room for its next call, "
                    f"which may cost up to ${usd:.4f}"
                )
            if not has_waited:
                on_wait()
            has_waited = True
            await self._freed[tight.account].wait()
        amounts = {ceiling.account: units(usd) for ceiling in ceilings}
        self._held.update(amounts)
        try:
            yield
        finally:
            self._held.subtract(amounts)
            for account in amounts.keys() & self._freed.keys():
                self._freed.pop(account).set()
