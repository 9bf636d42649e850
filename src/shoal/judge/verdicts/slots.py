import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from shoal.core.semaphore import PrioritySemaphore
from shoal.sandbox.resources.machine import Machine


def checks_at_once() -> int:
    """The number of checks that may run side by side here: one for every two cores that this process may use."""
    return max(1, Machine().cores // 2)


class CheckSlots(PrioritySemaphore):
    """The limit on checks that run at once. The run's own checks go before those that agents ask for."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.busy = 0
        """The number of checks that are running or waiting."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._wanted_by_run = Counter[str]()

    @asynccontextmanager
    async def hold(self, key: str, for_agent: bool = False) -> AsyncIterator[None]:
        """Hold a slot, one caller at a time for each `key`. An agent goes first too if the run waits for its key."""
        wanted = Counter(() if for_agent else (key,))
        self.busy += 1
        self._wanted_by_run += wanted
        if wanted:
            self.promote(key)
        try:
            async with self._locks.setdefault(key, asyncio.Lock()):
                await self.acquire(key in self._wanted_by_run, key)
                try:
                    yield
                finally:
                    # Later, so that the gate can ask for the next step of a bisection before the slot is given away.
                    asyncio.get_running_loop().call_soon(self.release)
        finally:
            self.busy -= 1
            self._wanted_by_run -= wanted
