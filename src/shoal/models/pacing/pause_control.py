"""The user's hold on the work: pausing every model call, and stopping one agent where that tears nothing."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from shoal.core.errors import AgentError
from shoal.journal.events import Waiting
from shoal.journal.writer import Journal


class StoppedError(AgentError):
    def __init__(self) -> None:
        super().__init__("the user stopped it")


class PauseControl:
    def __init__(self, journal: Journal) -> None:
        self.stopped: set[str] = set()
        """Agents, each until its task is closed."""
        self._journal = journal
        self._going = asyncio.Event()
        self._going.set()
        self._cuts: dict[asyncio.Timeout, str] = {}
        self._shields: Counter[str] = Counter()

    @property
    def is_paused(self) -> bool:
        return not self._going.is_set()

    def pause(self) -> None:
        self._going.clear()

    def unpause(self) -> None:
        self._going.set()

    def stop(self, agent: str) -> None:
        self.stopped.add(agent)
        self._cut_if_due(agent)

    async def clearance(self, agent: str, key: str) -> None:
        """Returns when the agent may send a request. It must be `interruptible`, since a stopped one never may."""
        while self.is_paused:
            self._journal.add(Waiting(agent=agent, key=key, on="resume"))
            await self._going.wait()
        if agent in self.stopped:
            await asyncio.Event().wait()

    def check(self, agent: str) -> None:
        if self._is_due(agent):
            raise StoppedError

    @asynccontextmanager
    async def interruptible(self, agent: str) -> AsyncIterator[None]:
        """For work that nobody else shares, such as a command or a wait. A stop ends it with StoppedError."""
        self.check(agent)
        try:
            async with asyncio.timeout(None) as cut:
                self._cuts[cut] = agent
                yield
        except TimeoutError:
            if cut.expired():
                raise StoppedError from None
            raise
        finally:
            del self._cuts[cut]

    @contextmanager
    def shielded(self, agent: str) -> Iterator[None]:
        """For a call that is paid for, or a landing. A stop waits for its end."""
        self._shields[agent] += 1
        try:
            yield
        finally:
            self._shields[agent] -= 1
            self._cut_if_due(agent)

    def _is_due(self, agent: str) -> bool:
        return agent in self.stopped and not self._shields[agent]

    def _cut_if_due(self, agent: str) -> None:
        if self._is_due(agent):
            for cut, owner in self._cuts.items():
                if owner == agent and cut.when() is None:
                    cut.reschedule(0)
