import fcntl
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import pygit2

from shoal.core.record import Record
from shoal.git.command import git
from shoal.git.objects import TREE, GitObject, make_object
from shoal.git.pack import write_durably, write_pack
from shoal.git.store import consolidate
from shoal.journal.codec import Loader
from shoal.memory.commits import as_commit, from_commit, log_commit

REPOSITORY = "records.git"
REFS = "refs/shoal/memory/"
_WRITING = "shoal-writing"
_UNREADABLE = (KeyError, ValueError, pygit2.GitError)


class Graph:
    """The memory's git repository. Its layout is a stored format.

    Each writer has a ref to a chain of log commits, whose first parent is the one before and whose others are records.
    So no two writers ever move the same ref, and a ref only moves forward.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._load: Loader[Record] = Loader(Record)
        path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / _WRITING):
            if not (path / REFS).is_dir():
                git(path, "init", "--quiet", "--bare", "--template=", "--object-format=sha1")
                (path / REFS).mkdir(parents=True, exist_ok=True)

    def objects(self) -> pygit2.Odb:
        """A fresh view of the objects, since an old one holds deleted packs open."""
        return pygit2.Odb(str(self.path / "objects"))

    def heads(self) -> dict[str, str]:
        """The newest log commit of each writer."""
        refs = (ref for ref in self._open().references.iterator() if ref.raw_name.startswith(REFS.encode()))
        direct = (ref for ref in refs if ref.type == pygit2.enums.ReferenceType.DIRECT)
        return {ref.raw_name[len(REFS) :].decode(errors="backslashreplace"): str(ref.target) for ref in direct}

    def append(self, writer: str, records: Mapping[str, Record], code: Iterable[GitObject]) -> tuple[str, str]:
        """Add records durably. Returns the writer's newest log commit before, if it had one, and after."""
        objects = [make_object(TREE, b""), *code, *map(as_commit, records.values())]
        time = max(record.time for record in records.values())
        with locked(self.path / _WRITING):
            ref = self._open().references.get(REFS + writer)
            if not (before := str(ref.target) if ref else ""):
                objects.append(log_commit((), 0))
            objects.append(log := log_commit((before or objects[-1].oid, *records), time))
            write_pack(self.path / "objects/pack", {each.digest: each for each in objects}.values())
            (self.path / REFS).mkdir(parents=True, exist_ok=True)  # Packing refs removes it.
            write_durably(self.path / REFS / writer, f"{log.oid}\n".encode())
        return before, log.oid

    def logged(self, head: str, since: str) -> list[str] | None:
        """The ids in one writer's log after the log commit `since`, oldest first. None if that is not in the log."""
        repository, batches = self._open(), []
        while head != since and (log := self._commit(repository, head)) and (parents := log.parent_ids):
            head, *batch = map(str, parents)
            batches.append(batch)
        return None if since and head != since else [oid for batch in reversed(batches) for oid in batch]

    def records(self, ids: Iterable[str], is_known: Callable[[str], bool]) -> Iterator[tuple[str, Record | None]]:
        """These records and all that they build on, parents first. None stands for one that cannot be read.

        Whatever is yielded must be known by the time that the next is asked for.
        """
        repository = self._open()
        for wanted in ids:
            stack: list[tuple[str, Record | None]] = [(wanted, None)]
            while stack:
                oid, record = stack.pop()
                if record:
                    yield oid, record
                elif is_known(oid):
                    continue
                elif (commit := self._commit(repository, oid)) and (record := from_commit(commit, self._load)):
                    stack += [(oid, record), *((parent, None) for parent in record.parents)]
                else:
                    yield oid, None

    def tidy(self) -> None:
        """Join small packs, if there are many. Publishing and reading go on meanwhile."""
        with locked(self.path / "shoal-tidying"):
            consolidate(self.path)

    def _commit(self, repository: pygit2.Repository, oid: str, may_reopen: bool = True) -> pygit2.Commit | None:
        """The commit, if any. A miss is final for the index, so this looks twice: packs may just have been joined."""
        with suppress(*_UNREADABLE):
            return found if isinstance(found := repository[oid], pygit2.Commit) else None
        return self._commit(self._open(), oid, may_reopen=False) if may_reopen else None

    def _open(self) -> pygit2.Repository:
        return pygit2.Repository(str(self.path), pygit2.enums.RepositoryOpenFlag.NO_SEARCH)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock against other processes too, which may even write under the same name. It ends with its process."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
