"""An agent's place among those that may work at once."""

import asyncio

from shoal.journal.events import Waiting
from shoal.journal.writer import Journal


class Place:
    def __init__(self, places: asyncio.Semaphore, journal: Journal, agent: str) -> None:
        self._places = places
        self._journal = journal
        self._agent = agent
        self._held = False

    async def take(self) -> None:
        if self._places.locked():
            self._journal.add(Waiting(agent=self._agent, on="place"))
        await self._places.acquire()
        self._held = True

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._places.release()

    def leave_to_wait(self) -> None:
        """An agent that waits for others holds no place."""
        self._journal.add(Waiting(agent=self._agent, on="agents"))
        self.leave()
