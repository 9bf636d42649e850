import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from shoal.core.errors import RunError, ToolError
from shoal.core.record import Analysis, Listing, Record
from shoal.git.objects import GitObject
from shoal.git.tree import Tree
from shoal.memory.analysis import analyze
from shoal.memory.clusters import Clusters, open_similarity
from shoal.memory.code import changed_files, contents, copy_tree, lacking
from shoal.memory.commits import MOST_BYTES, as_commit, flaw
from shoal.memory.graph import REPOSITORY, Graph
from shoal.memory.index import FILE, Index

T = TypeVar("T")
_WRITES_A_TIDYING = 16


def record_id(record: Record) -> str:
    return as_commit(record).oid


class Memory:
    """A repository's memory, as one writer uses it. Several runs may use it at once.

    Nothing is read or written until it is first used. No other clone may have a writer of the same name.
    """

    def __init__(self, folder: Path, writer: str) -> None:
        self._folder, self._writer = folder, writer
        self._thread, self._tidier = ThreadPoolExecutor(1, "memory"), ThreadPoolExecutor(1, "memory-packs")
        self._tidying: Future[None] | None = None
        self._writes = 0
        self._opened: tuple[Graph, Index] | None = None
        self._clusters: Clusters | None = None
        self._waiting: SimpleQueue[tuple[Record, Sequence[GitObject], list[Exception]]] = SimpleQueue()
        self._unwritten: dict[str, tuple[Record, Sequence[GitObject]]] = {}

    async def publish(self, record: Record, objects: Sequence[GitObject] = ()) -> str:
        """Add a record, and return its id once it is durable. Publishing it again changes nothing.

        `objects` are the trees and blobs of its code that the memory may lack.
        """
        refusals: list[Exception] = []

        def work(graph: Graph, index: Index) -> None:
            self._write(graph, index)
            if refusals:
                raise refusals[0]

        self._waiting.put((record, objects, refusals))
        await self._in_thread(work)
        return record_id(record)

    async def take_tree(self, repository: Path, tree: str) -> None:
        """Copy a tree with all that is below it from `repository`, unless the memory has it."""
        await self._in_thread(lambda graph, _: copy_tree(graph, repository, tree))

    async def difference(self, old: Tree, code: str) -> dict[str, tuple[int, bytes] | None]:
        """The edit that turns `old` into the tree `code` of the memory: for each path, a mode and content.

        A submodule's content is its commit's id, in hexadecimal.
        """
        # `old` reads its folders on demand, which only the caller's thread may do.
        files = changed_files(await self._in_thread(lambda graph, _: graph), old, code)
        return await self._in_thread(lambda graph, _: contents(graph, code, files))

    async def find(self, prefix: str) -> Listing | None:
        """The record whose id starts so, if there is exactly one."""
        found = await self._read(lambda index: index.starting_with(prefix.strip().lower()))
        return found[0] if len(found) == 1 and prefix.strip() else None

    async def lineage(self, oid: str) -> list[Listing]:
        """The records along first parents, from the root to `oid`."""
        return await self._read(lambda index: index.lineage(oid))

    async def children(self, oid: str) -> list[Listing]:
        """The records that name `oid` as a parent, oldest first."""
        return await self._read(lambda index: index.children(oid))

    async def setups(self, evaluator: str = "") -> list[Listing]:
        """The setup records, newest first."""
        return await self._read(lambda index: index.setups(evaluator))

    async def entries(self, evaluator: str, most: int) -> list[Listing]:
        """The newest records. With no evaluator, those of all evaluators and the board's notes."""
        return await self._read(lambda index: index.entries(evaluator, most))

    async def analyze(self, evaluator: str) -> Analysis:
        def work(index: Index) -> Analysis:
            self._clusters = self._clusters or Clusters(open_similarity(self._folder))
            return analyze(index, self._clusters, evaluator)

        return await self._read(work)

    async def starting_with(self, prefix: str) -> dict[str, Record]:
        return {each.id: each.record for each in await self._read(lambda index: index.starting_with(prefix))}

    async def search(self, query: str, kind: str = "", most: int = 10) -> dict[str, Record]:
        return {each.id: each.record for each in await self._read(lambda index: index.search(query, kind, most))}

    async def counts(self) -> tuple[int, int]:
        """How many records there are, and how many commits were passed over as malformed or of a later format."""
        return await self._read(Index.counts)

    async def reindex(self) -> int:
        """Build the index again from git, even if its file is damaged. Returns the number of records."""

        def rebuild(graph: Graph, index: Index) -> int:
            index.catch_up(graph, rebuild=True)
            return index.counts()[0]

        try:
            return await self._in_thread(rebuild)
        except RunError as error:
            code = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF
            if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
        await self._close_index()
        for file in self._folder.glob(f"{FILE}*"):
            file.unlink()
        return await self._in_thread(rebuild)

    async def close(self) -> None:
        await self._close_index()
        self._thread.shutdown()
        await asyncio.to_thread(self._tidier.shutdown)

    async def _close_index(self) -> None:
        if self._opened:
            await self._in_thread(lambda _, index: index.close())
            self._opened = None

    async def _read(self, read: Callable[[Index], T]) -> T:
        """Read one state of the index, which has all that any writer published before now."""

        def work(graph: Graph, index: Index) -> T:
            index.catch_up(graph)
            with index.transaction():
                return read(index)

        return await self._in_thread(work)

    async def _in_thread(self, work: Callable[[Graph, Index], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, lambda: work(*self._open()))
        except sqlite3.DatabaseError as error:
            remedy = "Check the free disk space, or delete that file, which is rebuilt. Then resume."
            raise RunError(f"The memory's index {self._folder / FILE} cannot be used: {error}.", remedy) from error

    def _open(self) -> tuple[Graph, Index]:
        if not self._opened:
            self._opened = Graph(self._folder / REPOSITORY), Index(self._folder)
        return self._opened

    def _write(self, graph: Graph, index: Index) -> None:
        """Write all that is waiting into one pack. If that fails, the next caller tries it again."""
        while not self._waiting.empty():
            record, objects, refusals = self._waiting.get()
            try:
                self._admit(graph, index, record, objects)
            except Exception as refusal:  # Its own publisher must hear of it, and that may be another caller.
                refusals.append(refusal)
        if new := {oid: record for oid, (record, _) in self._unwritten.items()}:
            code = [each for _, objects in self._unwritten.values() for each in objects]
            before, head = graph.append(self._writer, new, code)
            self._unwritten.clear()
            if not index.add(self._writer, before, head, new.items()):
                index.catch_up(graph)
            if self._writes % _WRITES_A_TIDYING == 0 and (not self._tidying or self._tidying.done()):
                self._tidying = self._tidier.submit(graph.tidy)
            self._writes += 1

    def _admit(self, graph: Graph, index: Index, record: Record, objects: Sequence[GitObject]) -> None:
        if cause := flaw(record):
            raise ToolError(f"The record cannot be published: {cause}.")
        commit = as_commit(record)
        if len(commit.data) > MOST_BYTES:
            raise ToolError(f"The record cannot be published: it is larger than {MOST_BYTES >> 20} MiB.")
        for parent in record.parents:
            if parent not in self._unwritten and not index.has(parent):
                index.catch_up(graph)
                if not index.has(parent):
                    raise ToolError(f"The record cannot be published: the memory lacks its parent {parent[:10]}.")
        if not index.has(commit.oid):
            self._unwritten[commit.oid] = record, lacking(graph, record.code, objects) if record.code else ()
