from collections.abc import Awaitable, Callable, Sequence

from shoal.journal.events import Culprit

LARGEST_SET = 16
_RERUNS = 3
_ATTEMPTS = 3
_FLAKY = "the test is flaky: a mix failed, but no set of its parts failed every time"
_TOO_LARGE = f"a mix fails, but the search stopped at a set of more than {LARGEST_SET} parts"


class FailingSetSearch:
    """The search for smallest failing sets of parts. It knows nothing of files or commands."""

    def __init__(self, failure: Callable[[Sequence[str]], Awaitable[str]]) -> None:
        """`failure` tries the mix in which just those parts are the candidate's, and says how it fails, if it does."""
        self.trials = 0
        self._failure = failure

    async def culprits(self, parts: Sequence[str], most: int) -> tuple[list[Culprit], str]:
        """Up to `most` failing sets that share no part; and what kept the search from finding more, if anything did."""
        found: list[Culprit] = []
        pool, misses, problem = list(parts), 0, ""
        while pool and len(found) < most and misses < _ATTEMPTS and await self._try(pool):
            suspects = await self._narrowed(pool)
            if culprit := await self._confirmed(suspects):
                found.append(culprit)
                pool, misses, problem = [part for part in pool if part not in culprit.parts], 0, ""
            else:  # One false failure can also make a set grow without end, so that gets another attempt too.
                misses, problem = misses + 1, _FLAKY if suspects else _TOO_LARGE
        return found, _FLAKY if 0 < misses < _ATTEMPTS else problem

    async def _narrowed(self, pool: list[str]) -> list[str]:
        """A small failing set, or none if it grows past its limit.

        The last part of the shortest failing prefix is needed. Keep it, and search before it for the next.
        """
        needed: list[str] = []
        end = len(pool)
        while end and not (needed and await self._try(needed)):
            if len(needed) == LARGEST_SET:
                return []
            passes, fails = 0, end
            while fails - passes > 1:
                middle = (passes + fails) // 2
                passes, fails = (passes, middle) if await self._try(pool[:middle] + needed) else (middle, fails)
            end = fails - 1
            needed.insert(0, pool[end])
        return needed

    async def _confirmed(self, suspects: list[str]) -> Culprit | None:
        """The set, if it fails again and again, less any part that is not needed. Narrowing trusts a single trial."""
        while suspects:
            for _ in range(_RERUNS):
                if not (output := await self._try(suspects)):
                    return None
            for spared in suspects:
                fewer = [part for part in suspects if part != spared]
                if await self._try(fewer):
                    suspects = fewer
                    break
            else:
                return Culprit(tuple(suspects), output)
        return None

    async def _try(self, parts: Sequence[str]) -> str:
        self.trials += 1
        return await self._failure(parts)
