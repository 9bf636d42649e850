import zlib
from contextlib import suppress

from msgspec.structs import replace

from shoal.core.errors import ToolError
from shoal.core.record import Listing, Record
from shoal.core.text import encode
from shoal.core.work import Change
from shoal.journal.events import Published
from shoal.journal.writer import Journal
from shoal.memory.memory import Memory, record_id
from shoal.research.recorder import JUDGE, ResultRecorder

LAST_RERUN = 99_999
"""The number of the seeds that are kept for the winner."""


class RecordPublisher:
    """Publishes a run's records, first to its journal, so that after a crash the memory gets the very same ones."""

    def __init__(self, journal: Journal, recorder: ResultRecorder, memory: Memory, run: str) -> None:
        self.by_key = {event.key: event for event in journal.events(Published) if event.record.evaluator}
        self.stored = 0
        """A count that grows whenever the memory is given a record."""
        self._under_way: dict[str, str] = {}
        self._journal, self._recorder, self._memory, self._run = journal, recorder, memory, run

    async def recover(self) -> None:
        """Give the memory what it lacks, in order, since a record's parents must be there before it."""
        for event in list(self.by_key.values()):
            if not await self._memory.find(event.id):
                with suppress(ToolError):  # The memory refused it the first time too, and its author was told.
                    await self._recorder.publish(event.record, event.change)

    async def find(self, prefix: str) -> Listing | None:
        """The record with this id. Others can hear of one from the journal while it is on its way to the memory."""
        for oid, key in list(self._under_way.items()):
            if oid.startswith(prefix):
                await self.again(key)
        return await self._memory.find(prefix)

    async def add(
        self, key: str, record: Record, task: str = "", change: Change | None = None, broadcast: bool = False
    ) -> Listing:
        if key not in self.by_key:
            self.by_key[key] = Published(
                key=key,
                agent=record.author,
                task=task,
                id=record_id(record),
                record=record,
                change=change,
                broadcast=broadcast,
            )
            self._under_way[self.by_key[key].id] = key
            self._journal.add(self.by_key[key])
        return await self.again(key)

    async def again(self, key: str) -> Listing:
        event = self.by_key[key]
        await self._journal.flush()
        try:
            await self._recorder.publish(event.record, event.change)
        finally:
            self._under_way.pop(event.id, None)
        self.stored += 1
        return Listing(event.id, event.record)

    async def verify(self, key: str, target: Listing, author: str, task: str = "", group: str = "") -> Listing:
        if key in self.by_key:
            return await self.again(key)
        # Shoal's own rerun goes by the files, so that publishing them again gives no second chance.
        number = zlib.crc32(encode(f"{self._run} {target.record.code if author == JUDGE else key}")) % LAST_RERUN
        record = await self._recorder.verification(target, author, number)
        return await self.add(key, replace(record, group=group), task)
