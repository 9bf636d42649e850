import asyncio
import math
import random
import time
from collections import deque
from dataclasses import dataclass

from shoal.core.errors import RunError

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0


def back_off(failures: int) -> float:
    """Seconds to wait after this many failures in a row. The jitter keeps agents from returning together."""
    return min(_FIRST_DELAY * 2.0 ** min(failures - 1, 16), _LONGEST_DELAY) * random.uniform(0.75, 1.25)


@dataclass(frozen=True, eq=False)
class Permit:
    """Permission to have one call in flight."""

    cuts: int
    """How often the limit had been cut when the permit was given."""


class Limiter:
    """The pace of calls to one endpoint, shared by every agent and served in the order of arrival.

    A 429 halves the calls allowed at once, and each round of successes adds one.
    After any other failure one new call may start, and each success makes room for two.
    """

    def __init__(self, concurrency: int | None = None, requests_per_minute: int | None = None) -> None:
        self._ceiling = concurrency or math.inf
        self._limit = self._ceiling
        self._interval = 60 / requests_per_minute if requests_per_minute else 0.0
        self._permits: set[Permit] = set()
        self._newest: Permit | None = None
        self._queue: deque[asyncio.Future[Permit | RunError]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._next_start = self._paused_until = -math.inf
        self._cuts = self._cuts_in_a_row = 0
        self._refused_since: float | None = None
        self._failure: RunError | None = None
        self._starts = math.inf
        """How many more calls may start before one ends."""

    @property
    def is_recovering(self) -> bool:
        return self._starts < 1

    @property
    def refused_for(self) -> float:
        """Seconds since the first 429 that no success has followed."""
        return 0.0 if self._refused_since is None else time.monotonic() - self._refused_since

    def describe(self) -> str:
        """Why a call has to wait."""
        if self.is_recovering:
            return "calls return gradually after a failure"
        if (pause := self._paused_until - time.monotonic()) > 0:
            return f"paused for {math.ceil(pause)} s"
        if self._is_full():
            return f"{int(self._limit)} at a time"
        return f"{60 / self._interval:.0f} a minute" if self._interval else "behind other calls"

    def try_admit(self) -> Permit | None:
        self.check()
        return None if self._queue or self._is_full() or self._delay() > 0 else self._give()

    async def admit(self, *, first: bool = False) -> Permit:
        """Wait for a permit. `first` is for a call that has had its turn in the line already."""
        if permit := self.try_admit():
            return permit
        turn: asyncio.Future[Permit | RunError] = asyncio.get_running_loop().create_future()
        self._queue.insert(0 if first else len(self._queue), turn)
        self._serve()
        try:
            outcome = await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and isinstance(given := turn.result(), Permit):
                self.release(given, used=False)
            self._serve()
            raise
        if isinstance(outcome, RunError):
            raise outcome
        return outcome

    def release(self, permit: Permit, *, used: bool = True) -> None:
        """Give a permit back. A second time does nothing."""
        self._starts += permit in self._permits
        self._permits.discard(permit)
        if not used and permit is self._newest:
            self._next_start = -math.inf
        self._serve()

    def succeeded(self) -> None:
        self._refused_since, self._cuts_in_a_row = None, 0
        self._limit = min(self._ceiling, self._limit + 1 / self._limit)
        self._starts += 1

    def faltered(self, *, anew: bool) -> None:
        """Note that a call which still holds its permit has failed, `anew` or in trouble that was known."""
        self._starts = 0 if anew else max(0, self._starts - 1)

    def throttled(self, permit: Permit, retry_after: float | None) -> None:
        """Slow down, since the call with `permit` got a 429."""
        now = time.monotonic()
        if self._refused_since is None:
            self._refused_since = now
        # Calls that were already in flight at the last cut say nothing about the new limit.
        if permit.cuts == self._cuts:
            self._cuts += 1
            self._cuts_in_a_row += 1
            self._limit = max(1, min(self._limit, len(self._permits)) // 2)
        self._paused_until = max(self._paused_until, now + (retry_after or back_off(max(1, self._cuts_in_a_row))))

    def fail(self, error: RunError) -> None:
        """Raise `error` in every call that waits or comes later."""
        self._failure = self._failure or error
        self._serve()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def _is_full(self) -> bool:
        return len(self._permits) + 1 > self._limit or self.is_recovering

    def _delay(self) -> float:
        return max(self._paused_until, self._next_start) - time.monotonic()

    def _give(self) -> Permit:
        permit = self._newest = Permit(self._cuts)
        self._permits.add(permit)
        self._starts -= 1
        self._next_start = time.monotonic() + self._interval
        return permit

    def _serve(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._queue:
            if self._queue[0].cancelled():
                self._queue.popleft()
            elif self._failure:
                self._queue.popleft().set_result(self._failure)
            elif self._is_full():
                return
            elif (delay := self._delay()) > 0:
                self._timer = asyncio.get_running_loop().call_later(delay, self._serve)
                return
            else:
                self._queue.popleft().set_result(self._give())
