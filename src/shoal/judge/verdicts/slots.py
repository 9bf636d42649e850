"""Turns to run a check. The run's own go before the agents'."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class CheckSlots:
    def __init__(self, count: int) -> None:
        self.busy = 0
        """Turns that are under way or awaited."""
        self._count = self._free = count
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._waiting: dict[str, asyncio.Event] = {}
        self._urgent = Counter[str]()

    def resize(self, count: int) -> None:
        self._count, self._free = count, self._free + count - self._count
        self._grant()

    @asynccontextmanager
    async def turn(self, key: str, for_agent: bool = False) -> AsyncIterator[None]:
        """One at a time for each `key`. An agent's turn goes first too if the run waits for the same key."""
        urgency = Counter(() if for_agent else (key,))
        self.busy += 1
        self._urgent += urgency
        try:
            async with self._locks.setdefault(key, asyncio.Lock()), self._bench(key):
                yield
        finally:
            self.busy -= 1
            self._urgent -= urgency

    @asynccontextmanager
    async def _bench(self, key: str) -> AsyncIterator[None]:
        granted = self._waiting[key] = asyncio.Event()
        self._grant()
        try:
            await granted.wait()
            yield
        finally:
            self._waiting.pop(key, None)
            self._free += granted.is_set()
            # Later, so that the gate can ask for the next step of a bisection before the bench is given away.
            asyncio.get_running_loop().call_soon(self._grant)

    def _grant(self) -> None:
        while self._free > 0 and self._waiting:
            key = next((key for key in self._urgent if key in self._waiting), next(iter(self._waiting)))
            self._free -= 1
            self._waiting.pop(key).set()
