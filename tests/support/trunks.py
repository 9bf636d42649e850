"""A trunk with nothing above it."""

from contextlib import asynccontextmanager

from shoal.core.work import FILE, Entry
from shoal.git.command import git
from shoal.git.objects import make_commit
from shoal.git.store import TRUNK_REF, Store, create_repository
from shoal.git.tree import EMPTY_TREE
from shoal.journal.writer import Journal
from shoal.trunk.trunk import Trunk

ROOT = make_commit(EMPTY_TREE, "", "shoal", 0, "Start")


class Bench:
    def __init__(self, folder):
        self.repository = folder / "trunk.git"
        if not self.repository.exists():
            create_repository(self.repository)
            git(self.repository, "mktree")
            git(self.repository, "hash-object", "-w", "-t", "commit", "--stdin", stdin=ROOT.data)
            git(self.repository, "update-ref", TRUNK_REF, ROOT.oid)
        self.journal = Journal(folder / "journal.db")
        self.store = Store(self.repository, self.journal)
        self.trunk = Trunk(self.store, self.journal, ROOT.oid)

    def files(self, contents):
        return {path: None if data is None else Entry(FILE, self.store.save(data)) for path, data in contents.items()}

    def contents(self, tree):
        return {path: self.store.read(entry.oid) for path, entry in tree.walk()}

    def edit_to(self, wanted):
        """The edit of the head that leaves exactly `wanted`."""
        return self.files(dict.fromkeys(self.contents(self.trunk.head.tree)) | wanted)

    def land(self, files):
        self.trunk.advance(self.trunk.draft(self.trunk.head, files, "worker-1", "Change"), key=self.trunk.head.oid)
        return self.trunk.head


@asynccontextmanager
async def bench_in(folder):
    bench = Bench(folder)
    try:
        yield bench
    finally:
        await bench.store.close()
        await bench.journal.close()
