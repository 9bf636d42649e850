import asyncio
from contextlib import suppress

from shoal.core.errors import RunError
from shoal.journal import snapshot
from shoal.journal.codec import dump
from shoal.journal.events import Event
from shoal.journal.writer import Journal


class Tracker:
    """Keeps a live run's snapshot fresh. Make it before anything is added to the journal, and close it first."""

    def __init__(self, journal: Journal) -> None:
        self.progress = snapshot.catch_up(journal)
        self._journal = journal
        self._storing: asyncio.Task[None] | None = None
        self._covered = self.progress.events
        journal.listeners.append(self._hear)

    async def close(self) -> None:
        self._journal.listeners.remove(self._hear)
        if self._storing:
            await self._storing
        await self._store()

    def _hear(self, event: Event) -> None:
        self.progress.apply(event)
        if self.progress.events - self._covered >= snapshot.EVENTS_APART and not self._storing:
            self._storing = asyncio.create_task(self._store())

    async def _store(self) -> None:
        self._covered, dumped = self.progress.events, dump(self.progress)
        with suppress(RunError):  # Whoever needs the journal reports its failure.
            await self._journal.flush()
            snapshot.store(self._journal, self._covered, dumped)
        self._storing = None
