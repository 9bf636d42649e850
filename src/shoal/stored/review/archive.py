"""All that a run has stored, read without writing anything, whether or not the run goes on."""

import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import pygit2

from shoal.core.errors import RunError
from shoal.core.verdict import Verdict
from shoal.core.work import SUBMODULE, Entry
from shoal.git.command import GitError
from shoal.git.tree import EMPTY_TREE, Tree
from shoal.journal.codec import Loader
from shoal.journal.events import Judged, RunCreated
from shoal.journal.reader import JournalReader
from shoal.stored.home import RunFolder
from shoal.stored.review.history import objects_folder


class Archive(JournalReader):
    """An object may be in the run's repository, in the user's, or so far only in the journal."""

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run.journal)
        self.run = run
        self._database.execute("BEGIN")  # Every read sees the run at one moment.
        if not (created := self.last(RunCreated)):
            self._database.close()
            raise RunError(f"Run {run.name} has not recorded anything yet.")
        self.created, self.repo = created, Path(created.repo)
        self._objects = pygit2.Odb(str(run.repository / "objects"))
        with suppress(GitError):  # The user's repository may be gone.
            self._objects.add_disk_alternate(str(objects_folder(self.repo)))

    def read(self, oid: str) -> bytes:
        with suppress(KeyError):
            return self._objects.read(oid)[1]
        if oid not in self._blobs:
            raise RunError(f"The object {oid} is neither in {self.run.path} nor in {self.repo}.")
        row, offset, size = self._blobs[oid]
        with self._database.blobopen("blobs", "data", row, readonly=True) as stored:
            stored.seek(offset)
            return stored.read(size)

    def has(self, commit: str) -> bool:
        return commit in self._objects

    def content(self, entry: Entry | None) -> bytes:
        if entry and entry.mode == SUBMODULE:
            return f"Subproject commit {entry.oid}\n".encode()
        return self.read(entry.oid) if entry else b""

    def tree(self, commit: str) -> Tree:
        oid = self.read(commit)[len("tree ") :][:40].decode()
        return Tree.empty(self.read) if oid == EMPTY_TREE else Tree.parse(oid, self.read(oid), self.read)

    def verdict(self, tree: Tree) -> Verdict | None:
        """The latest on all the tests. The key of a sample or a rerun has more parts."""
        found = [each for each in self.events(Judged) if each.tree == tree.oid and each.key.count("/") == 1]
        load: Loader[Verdict] = Loader(Verdict)
        return load(zlib.decompress(self.read(found[-1].verdict))) if found else None

    @cached_property
    def _blobs(self) -> dict[str, tuple[int, int, int]]:
        places = {}
        for row, sizes in self._database.execute("SELECT number, sizes FROM blobs"):
            offset = 0
            for oid, size in msgspec.json.decode(sizes).items():
                places[oid] = (row, offset, size)
                offset += size
        return places
