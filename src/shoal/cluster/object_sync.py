import asyncio
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from shoal.cluster.messages import BYTES_A_CALL, NodeReport
from shoal.cluster.node_connection import NodeConnection
from shoal.core.errors import RunError
from shoal.core.work import SUBMODULE, Change
from shoal.git.command import git, pipe
from shoal.git.conventions import CONVENTIONS
from shoal.git.history import HISTORY_FILES, LIST_OBJECTS
from shoal.git.objects import COMMIT, GitObject, make_object
from shoal.git.store import Store

_COMMITS_A_CALL = 100
_SENT = ("refs/heads", "refs/tags")


class ObjectSync:
    """The record of which objects a node has, by which it is sent only those that it lacks.

    An object counts as sent only once the node has answered, since calls can overtake each other.
    """

    def __init__(self, connection: NodeConnection, store: Store, head: Callable[[], str]) -> None:
        self.connection, self._store, self._trunk_head = connection, store, head
        self._first = self._head = ""
        self._commits: set[str] = set()
        self._blobs: set[str] = set()
        """The blobs that both sides have."""
        self._extending = asyncio.Lock()

    async def send_history(self) -> None:
        """Send the history of the trunk, and of a branch that the run merges or continues, which agents read."""
        store = self._store
        await store.publish()
        self._head = self._first = head = store.published
        tips = await asyncio.to_thread(git, store.path, "for-each-ref", "--format=%(objectname)", *_SENT)
        with tempfile.TemporaryDirectory(dir=store.path, prefix="outgoing-") as folder:
            packing = "pack-objects", "--quiet", "--delta-base-offset", f"{folder}/pack"
            wanted = "\n".join([head, *tips.split(), ""]).encode()
            await asyncio.to_thread(pipe, (store.path, LIST_OBJECTS), (store.path, packing), stdin=wanted)
            for file in Path(folder).iterdir():
                await self._send_file(file, f"objects/pack/{file.name}")
        for name in (*HISTORY_FILES, CONVENTIONS):
            if (store.path / name).exists():
                await self._send_file(store.path / name, name)
        await self.connection.call("begin", head)
        self._commits.add(head)

    async def call(self, name: str, *arguments: object, needing: Iterable[Change] = ()) -> NodeReport:
        """Call the node, after sending the objects of `needing`. The store gets those of the answer's snapshot."""
        lacking: list[str] = []
        for change in needing:
            await self._extend_to(change.base)
            lacking += self._unshared(change)
        report: NodeReport = await self._call_with(lacking, name, *arguments)
        if report.snapshot:
            self._keep(report.blobs)
            while wanted := self._unshared(report.snapshot.change):
                self._keep(await self.connection.call("give", wanted))
        return report

    def _unshared(self, change: Change) -> list[str]:
        files = [(path, entry) for path, entry in change.files.items() if entry and entry.oid not in self._blobs]
        first = self._store.tree(self._first)
        return [entry.oid for path, entry in files if entry.mode != SUBMODULE and first.file(path) != entry]

    def _keep(self, blobs: dict[str, bytes]) -> None:
        for oid, data in blobs.items():
            if self._store.save(data) != oid:
                raise RunError(f"Node {self.connection.host} sent a damaged file.", "Check its disk, then resume.")
            self._blobs.add(oid)

    async def _call_with(self, oids: Iterable[str], name: str, *arguments: object) -> Any:
        blobs, size = dict[str, bytes](), 0
        for oid in dict.fromkeys(oids):
            if size > BYTES_A_CALL:
                await self.connection.call("extend", [], blobs=blobs)
                self._blobs.update(blobs)
                blobs, size = {}, 0
            if oid not in self._blobs:
                blobs[oid] = self._store.read(oid)
                size += len(blobs[oid])
        answer = await self.connection.call(name, *arguments, blobs=blobs)
        self._blobs.update(blobs)
        return answer

    async def _extend_to(self, base: str) -> None:
        if base in self._commits:
            return
        async with self._extending:
            if base in self._commits:
                return
            commits = [self._trunk_head()]
            while commits[-1] != self._head:
                commits.append(self._parent(commits[-1]))
            commits.reverse()
            for at in range(1, len(commits), _COMMITS_A_CALL):
                batch = commits[at : at + _COMMITS_A_CALL]
                parts = [self._parts(*pair) for pair in zip([self._head, *batch], batch, strict=False)]
                await self._call_with((oid for *_, oids in parts for oid in oids), "extend", parts)
                self._head = batch[-1]
                self._commits.update(batch)
            self._commits.add(base)  # If it was not among those, it is in the history that came first.

    def _parent(self, commit: str) -> str:
        return self._store.read(commit).split(b"\n", 2)[1].removeprefix(b"parent ").decode()

    def _parts(self, parent: str, commit: str) -> tuple[GitObject, list[GitObject], list[str]]:
        before, trees = self._store.tree(parent), list[GitObject]()
        files = before.diff(self._store.tree(commit))
        before.edit(files, trees)
        oids = [entry.oid for entry in files.values() if entry and entry.mode != SUBMODULE]
        return make_object(COMMIT, self._store.read(commit)), trees, oids

    async def _send_file(self, file: Path, name: str) -> None:
        with file.open("rb") as source:
            while data := await asyncio.to_thread(source.read, BYTES_A_CALL):
                await self.connection.call("append", name, data)
