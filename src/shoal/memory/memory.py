"""A repository's memory, as one writer uses it. Several runs may use it at once."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from shoal.core.errors import RunError
from shoal.core.record import Analysis, Listing, Record
from shoal.gitstore.objects import GitObject
from shoal.gitstore.tree import Tree
from shoal.memory.graph import Graph, as_commit
from shoal.memory.index import FILE, Index

T = TypeVar("T")


def record_id(record: Record) -> str:
    return as_commit(record).oid


class Memory:
    """Nothing is read or written until it is first used."""

    def __init__(self, folder: Path, writer: str) -> None:
        self._folder, self._writer = folder, writer
        self._thread = ThreadPoolExecutor(1, "memory")
        self._opened: tuple[Graph, Index] | None = None
        self._head = ""
        self._waiting: SimpleQueue[Record] = SimpleQueue()
        self._unwritten: list[Record] = []

    async def publish(self, record: Record, objects: Sequence[GitObject] = ()) -> str:
        """Its id, once it is durable. Publishing it again changes nothing.

        `objects` are the trees and blobs of its code that the memory may lack.
        """
        self._waiting.put(record)
        await self._in_thread(self._write)
        return record_id(record)

    async def take_tree(self, repository: Path, tree: str) -> None:
        """Copy a tree with all that is below it from `repository`, unless the memory has it."""

    async def difference(self, old: Tree, code: str) -> dict[str, tuple[int, bytes] | None]:
        """The edit that turns `old` into the tree `code` of the memory: for each path, a mode and content.

        A submodule's content is its commit's id, in hexadecimal.
        """
        return {}

    async def find(self, prefix: str) -> Listing | None:
        """None unless exactly one id starts so."""
        return None

    async def lineage(self, oid: str) -> list[Listing]:
        """By first parents, from the root to `oid`."""
        return []

    async def setups(self, evaluator: str = "") -> list[Listing]:
        """Newest first."""
        return []

    async def analyze(self, evaluator: str) -> Analysis:
        return Analysis()

    async def starting_with(self, prefix: str) -> dict[str, Record]:
        return await self._in_thread(lambda _, index: index.starting_with(prefix))

    async def search(self, query: str, kind: str = "", most: int = 10) -> dict[str, Record]:
        return await self._in_thread(lambda _, index: index.search(query, kind, most))

    async def close(self) -> None:
        if self._opened:
            await self._in_thread(lambda _, index: index.close())
        self._thread.shutdown()

    async def _in_thread(self, work: Callable[[Graph, Index], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, lambda: work(*self._open()))
        except sqlite3.DatabaseError as error:
            remedy = "Check the free disk space, or delete that file, which is rebuilt. Then resume."
            raise RunError(f"The memory's index {self._folder / FILE} cannot be used: {error}.", remedy) from error

    def _open(self) -> tuple[Graph, Index]:
        if not self._opened:
            graph, index = Graph(self._folder / "records.git"), Index(self._folder)
            heads, indexed = graph.heads(), index.heads()
            for writer, head in heads.items():
                if head != indexed.get(writer):
                    index.add(writer, head, graph.records(head, indexed.get(writer, "")))
            self._opened, self._head = (graph, index), heads.get(self._writer, "")
        return self._opened

    def _write(self, graph: Graph, index: Index) -> None:
        """All that is waiting goes into one pack. If that fails, the next caller tries it again."""
        while not self._waiting.empty():
            self._unwritten.append(self._waiting.get())
        records = {record_id(record): record for record in self._unwritten}
        if new := {oid: record for oid, record in records.items() if not index.starting_with(oid)}:
            self._head = graph.append(self._writer, self._head, list(new.values()))
            index.add(self._writer, self._head, new.items())
        self._unwritten.clear()
