"""Records as git commits. These bytes are a stored format.

A record's commit has the record as JSON for its message, and what it builds on for its parents. Each writer has a
ref to a chain of log commits, whose first parent is the one before and whose others are records. So no two writers
ever move the same ref, and a ref only moves forward.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pygit2

from shoal.core.errors import UsageError
from shoal.core.record import Record
from shoal.gitstore.command import git
from shoal.gitstore.objects import COMMIT, TREE, GitObject, make_object
from shoal.gitstore.pack import write_durably, write_pack
from shoal.gitstore.store import consolidate
from shoal.gitstore.tree import EMPTY_TREE
from shoal.journal.codec import Loader, dump

FORMAT_VERSION = 1
_REFS = "refs/shoal/memory/"
_RECORD, _LOG = "shoal record", "shoal log"


def as_commit(record: Record) -> GitObject:
    return _commit(record.parents, record.time, f"{_RECORD} {FORMAT_VERSION}\n\n{dump(record)}")


class Graph:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._load: Loader[Record] = Loader(Record)
        if not (path / _REFS).is_dir():
            path.mkdir(parents=True, exist_ok=True)
            git(path, "init", "--quiet", "--bare", "--template=", "--object-format=sha1")
            (path / _REFS).mkdir(parents=True, exist_ok=True)

    def heads(self) -> dict[str, str]:
        """The newest log commit of each writer."""
        refs = pygit2.Repository(str(self._path)).references
        return {name.removeprefix(_REFS): str(refs[name].target) for name in refs if name.startswith(_REFS)}

    def append(self, writer: str, head: str, records: Sequence[Record]) -> str:
        """Durably. `head` is the writer's newest log commit, if it has one. Returns the next."""
        commits = {commit.oid: commit for commit in map(as_commit, records)}
        objects = [make_object(TREE, b""), *commits.values()]
        if not head:
            objects.append(_commit((), 0, _LOG))
        objects.append(_commit((head or objects[-1].oid, *commits), records[-1].time, _LOG))
        write_pack(self._path / "objects/pack", objects)
        (self._path / _REFS).mkdir(parents=True, exist_ok=True)  # Packing refs removes it.
        write_durably(self._path / _REFS / writer, f"{objects[-1].oid}\n".encode())
        consolidate(self._path)
        return objects[-1].oid

    def records(self, head: str, since: str) -> Iterator[tuple[str, Record]]:
        """One writer's records after the log commit `since`, oldest first, each with its id."""
        repository, batches = pygit2.Repository(str(self._path)), []
        log = repository[head].peel(pygit2.Commit)
        while str(log.id) != since and log.parent_ids:
            batches.append(log.parent_ids[1:])
            log = log.parents[0]
        for oid in (oid for batch in reversed(batches) for oid in batch):
            title, _, body = repository[oid].peel(pygit2.Commit).raw_message.partition(b"\n\n")
            if title != f"{_RECORD} {FORMAT_VERSION}".encode():
                raise UsageError(f"The memory {self._path} has a record that this Shoal cannot read.", "Upgrade Shoal.")
            yield str(oid), self._load(body)


def _commit(parents: Sequence[str], date: int, message: str) -> GitObject:
    lineage = "".join(f"parent {parent}\n" for parent in parents)
    people = "".join(f"{part} shoal <shoal@shoal.invalid> {date} +0000\n" for part in ("author", "committer"))
    return make_object(COMMIT, f"tree {EMPTY_TREE}\n{lineage}{people}\n{message}\n".encode())
