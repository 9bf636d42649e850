import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NoReturn

from shoal.core.errors import RunError
from shoal.journal.events import Event, GpuUsed, Reserved
from shoal.journal.writer import Journal

# Time is journalled before it is used, and put right at the end. So a crash can only count a little too much.
_SECONDS_BETWEEN_ENTRIES, _SECONDS_AHEAD = 10, 12
_MOST_KEPT_BACK = 0.2


class OutOfGpuHoursError(RunError):
    """The run has reached limits.gpu_hours."""


@dataclass(eq=False)
class _Hold:
    key: str
    owner: str
    gpus: int
    since: float
    stop: asyncio.Timeout

    @property
    def seconds(self) -> float:
        return self.gpus * (asyncio.get_running_loop().time() - self.since)


class GpuHours:
    """The count of the time for which commands hold GPUs. It stops them at the cap."""

    def __init__(self, hours: float | None = None, last_commands: int = 0, journal: Journal | None = None) -> None:
        """Time for `last_commands` of the judge's is kept back from agents, so that their work can still be judged."""
        self._hours, self._last_commands, self._journal = hours, last_commands, journal
        stored = {event.key: event for event in journal.events(GpuUsed)} if journal else {}
        self._count = len(stored)
        self._settled = sum(event.seconds for event in stored.values())
        self._longest_judged = max((event.seconds for event in stored.values() if not event.agent), default=0.0)
        self._holds: set[_Hold] = set()
        self._is_spent = self._left(for_agents=True) <= 0
        if journal and hours:
            journal.listeners.append(self._hear)

    def shortage(self) -> str:
        return self._reason() if self._is_spent else ""

    @asynccontextmanager
    async def counting(self, owner: str, gpus: int) -> AsyncIterator[None]:
        """Count the body's time. At the cap, cancel it and raise: a command cut short says nothing about the code."""
        if self._left(bool(owner)) <= 0:
            self._refuse()
        self._count += 1
        hold = _Hold(f"gpu/{self._count}", owner, gpus, asyncio.get_running_loop().time(), asyncio.timeout(None))
        try:
            async with hold.stop, self._held(hold):
                yield
        except TimeoutError:
            if not hold.stop.expired():
                raise
            self._refuse()

    @asynccontextmanager
    async def _held(self, hold: _Hold) -> AsyncIterator[None]:
        self._holds.add(hold)
        self._set_stops()
        self._enter_ahead(hold)
        entering = asyncio.create_task(self._keep_entering(hold))
        try:
            if self._journal:
                await self._journal.flush()
            yield
        finally:
            entering.cancel()
            self._holds.remove(hold)
            self._settled += (seconds := hold.seconds)
            if not hold.owner:
                self._longest_judged = max(self._longest_judged, seconds)
            self._enter(hold, seconds)
            self._set_stops()

    async def _keep_entering(self, hold: _Hold) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_ENTRIES)
            self._enter_ahead(hold)

    def _enter_ahead(self, hold: _Hold) -> None:
        self._enter(hold, hold.seconds + min(hold.gpus * _SECONDS_AHEAD, max(0, self._left(for_agents=False))))

    def _enter(self, hold: _Hold, seconds: float) -> None:
        if self._journal:
            self._journal.add(GpuUsed(agent=hold.owner, key=hold.key, seconds=round(seconds, 3)))

    def _set_stops(self) -> None:
        now, rate = asyncio.get_running_loop().time(), sum(hold.gpus for hold in self._holds)
        for hold in self._holds if self._hours else ():
            if not hold.stop.expired():
                hold.stop.reschedule(now + self._left(bool(hold.owner)) / rate)

    def _left(self, for_agents: bool) -> float:
        cap = 3600 * (self._hours or float("inf"))
        kept = min(_MOST_KEPT_BACK * cap, self._last_commands * self._longest_judged) if for_agents else 0
        return cap - kept - self._settled - sum(hold.seconds for hold in self._holds)

    def _hear(self, event: Event) -> None:
        # Agents also spend hours through the judge. A team that has ended calls no model, and its verdict goes on.
        if isinstance(event, Reserved) and self._left(for_agents=True) <= 0:
            self._is_spent = True

    def _refuse(self) -> NoReturn:
        self._is_spent = True
        raise OutOfGpuHoursError(self._reason())

    def _reason(self) -> str:
        return f"The GPU hours are used up: limits.gpu_hours is {self._hours:g}. Raise it to go on."
