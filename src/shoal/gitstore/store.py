"""A run's objects.

Blobs go to the journal as soon as they are saved. Only what lands is staged and then published, as packs, to the
run's bare repository. Workspaces read that repository, so they never see another agent's unlanded files.
"""

import asyncio
from collections.abc import Iterable
from pathlib import Path

import pygit2

from shoal.core.work import SUBMODULE, Change, Entry, Files
from shoal.gitstore.command import git, resolve
from shoal.gitstore.objects import BLOB, GitObject, make_object, make_pack
from shoal.gitstore.tree import EMPTY_TREE, Tree
from shoal.journal.writer import Journal

TRUNK_REF = "refs/heads/trunk"
_TREES_KEPT = 4096
_MOST_PACKS = 32


def create_repository(path: Path) -> None:
    git(path.parent, "init", "--quiet", "--bare", "--template=", "--object-format=sha1", path.name)
    git(path, "symbolic-ref", "HEAD", TRUNK_REF)


class Store:
    def __init__(self, path: Path, journal: Journal) -> None:
        self.path = path
        self.empty_tree = Tree(EMPTY_TREE, b"", self.read)
        self.published = resolve(path, TRUNK_REF) or ""
        """The newest trunk commit that plain git can read."""
        self._journal = journal
        self._packed = pygit2.Odb(str(path / "objects"))
        self._trees: dict[str, Tree] = {}
        self._staged: dict[str, GitObject] = {}
        self._staged_head = self.published
        self._publishing = asyncio.Lock()
        # The run's lock is held, so a git lock here was left by a crash.
        (path / f"{TRUNK_REF}.lock").unlink(missing_ok=True)

    def read(self, oid: str) -> bytes:
        if staged := self._staged.get(oid):
            return staged.data
        saved = self._journal.blob(oid)
        return self._packed.read(oid)[1] if saved is None else saved

    def content(self, entry: Entry | None) -> bytes:
        """Empty for a missing file or a submodule."""
        return self.read(entry.oid) if entry and entry.mode != SUBMODULE else b""

    def save(self, data: bytes) -> str:
        oid = make_object(BLOB, data).oid
        self._journal.add_blob(oid, data)
        return oid

    def blobs(self, files: Files) -> list[GitObject]:
        return [GitObject(BLOB, e.oid, self.read(e.oid)) for e in files.values() if e and e.mode != SUBMODULE]

    def tree(self, commit: str) -> Tree:
        if tree := self._trees.get(commit):
            return tree
        oid = self.read(commit)[len("tree ") :][:40].decode()
        return self._remember(commit, self.empty_tree if oid == EMPTY_TREE else Tree(oid, self.read(oid), self.read))

    def tree_with(self, change: Change) -> Tree:
        return self.tree(change.base).edit(change.files)

    def stage(self, commit: str, tree: Tree, objects: Iterable[GitObject]) -> None:
        """Take the objects of a landing whose event is already in the journal."""
        for stored in objects:
            self._staged[stored.oid] = stored
        self._staged_head = commit
        self._remember(commit, tree)

    async def publish(self) -> None:
        """Make every landing so far readable by plain git."""
        wanted = self._staged_head
        async with self._publishing:
            if wanted not in self._staged:
                return
            head, objects = self._staged_head, list(self._staged.values())
            await self._journal.flush()
            writing = asyncio.ensure_future(asyncio.to_thread(self._write, head, objects))
            try:
                await asyncio.shield(writing)
            finally:
                await writing  # A cancelled caller must not let the next one start beside the thread.
                self.published = head
                for stored in objects:
                    del self._staged[stored.oid]

    def _write(self, head: str, objects: list[GitObject]) -> None:
        git(self.path, "index-pack", "--stdin", stdin=make_pack(objects))
        git(self.path, "update-ref", TRUNK_REF, head)
        if len(list(self.path.glob("objects/pack/*.pack"))) > _MOST_PACKS:
            git(self.path, "repack", "-d", "-n", "--quiet", "--geometric=2", "--no-write-bitmap-index")

    def _remember(self, commit: str, tree: Tree) -> Tree:
        self._trees[commit] = tree
        if len(self._trees) > 2 * _TREES_KEPT:
            self._trees = dict(list(self._trees.items())[-_TREES_KEPT:])
        return tree
