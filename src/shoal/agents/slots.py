import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from shoal.core.semaphore import PrioritySemaphore
from shoal.journal.events import Wait, Waiting
from shoal.journal.writer import Journal
from shoal.models.pacing.pause_control import PauseControl, StoppedError


class AgentSlot:
    """An agent's slot among those that may work at once. If several calls wait, it is held after the last wait."""

    def __init__(self, slots: PrioritySemaphore, journal: Journal, agent: str, pause_control: PauseControl) -> None:
        self._slots = slots
        self._journal = journal
        self._agent = agent
        self._pause_control = pause_control
        self._held = False
        self._waits: dict[object, tuple[Wait, str]] = {}
        """What the agent waits for, by asyncio task."""

    async def take(self, urgent: bool = False) -> None:
        self.end_wait()
        if self._held or self._waits:
            return
        if self._slots.free <= 0:
            self.leave_to_wait("place")
        with suppress(StoppedError):  # It needs no slot to end.
            async with self.interruptible():
                await self._slots.acquire(urgent)
                self._held = True
        self.end_wait()
        if self._waits:
            self.leave()

    def interruptible(self) -> AbstractAsyncContextManager[None]:
        return self._pause_control.interruptible(self._agent)

    def end_if_stopped(self) -> None:
        self._pause_control.check(self._agent)

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._slots.release()

    def leave_to_wait(self, on: Wait = "agents", detail: str = "") -> None:
        """Give up the slot, and journal what the agent waits for."""
        self._waits[asyncio.current_task()] = on, detail
        self._journal.add(Waiting(agent=self._agent, on=on, detail=detail))
        self.leave()

    def end_wait(self) -> None:
        self._waits.pop(asyncio.current_task(), None)

    def show_wait(self) -> None:
        """Journal a wait that goes on again, after another event that would pass for its end."""
        if self._waits:
            on, detail = next(iter(self._waits.values()))
            self._journal.add(Waiting(agent=self._agent, on=on, detail=detail))

    @asynccontextmanager
    async def stepping_aside(self, on: Wait, detail: str) -> AsyncIterator[None]:
        self.leave_to_wait(on, detail)
        yield
        await self.take(urgent=True)
