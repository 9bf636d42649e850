"""Freeing the disk that a run takes, without losing its work."""

import os
from pathlib import Path

from shoal.core.errors import RunError, UsageError
from shoal.git.command import git, resolve
from shoal.git.store import Store
from shoal.journal.events import RunCreated, SessionEnded, SessionStarted
from shoal.journal.reader import JournalReader
from shoal.journal.writer import Journal
from shoal.judge.outputs.store import OutputStore, discard
from shoal.sandbox.container.cleanup import remove_containers
from shoal.stored.branch import Delivery
from shoal.stored.home import RunFolder
from shoal.stored.unlanded import unlanded_work
from shoal.tasks.tree import TaskTree
from shoal.trunk.trunk import Trunk


async def clean_run(folder: RunFolder, everything: bool) -> int:
    """Clean a run, and return the bytes freed.

    Short of `everything`, only what can be rebuilt or spared goes, and the run can be resumed.
    """
    with folder.owned():
        remove_containers(folder.path, os.environ)
        paths = [folder.path] if everything else _removable(folder)
        try:
            await _save_work(folder)
        except RunError as error:
            if everything:
                raise UsageError(f"Run {folder.name} was kept, because its work cannot be saved: {error}") from error
        size = sum(map(_size, paths))
        for path in paths:
            discard(path)
    return size


def delivered_outputs(folder: RunFolder) -> Path | None:
    """The folder with the outputs of the commit that was delivered last, if it still holds any."""
    if not (root := OutputStore(folder.path).root).exists():
        return None
    with JournalReader(folder.journal) as reader:
        commits = [event.commit for event in reader.events(SessionEnded) if event.commit]
    return root / commits[-1] if commits and any((root / commits[-1]).glob("*")) else None


def _removable(folder: RunFolder) -> list[Path]:
    names = "output", "caches", "builds", "image"
    removable = [folder.workspaces, folder.scratch, *(folder.path / name for name in names)]
    if not (outputs := OutputStore(folder.path)).root.exists():
        return removable
    with JournalReader(folder.journal) as reader:
        *_, last = None, *reader.events(SessionStarted, SessionEnded)
    if not (isinstance(last, SessionEnded) and last.commit):
        return removable  # It was cut short, so any of its outputs may yet be delivered.
    return removable + outputs.others([outputs.root / last.commit])


async def _save_work(folder: RunFolder) -> None:
    journal = Journal(folder.journal)
    try:
        if not (created := journal.last(RunCreated)):
            return
        store = Store(folder.repository, journal, Path(created.repo))
        trunk = Trunk(store, journal, created.start)
        delivery = Delivery(journal, created, store, trunk)
        await delivery.copy_trunk()
        await store.close()
        repo, head = Path(created.repo), trunk.head.oid
        on_branch = resolve(repo, head) and git(repo, "for-each-ref", "--count=1", "--contains", head, "refs/heads")
        work = unlanded_work(journal, TaskTree(journal, 0, 0).tasks)
        await delivery.keep(work, "the last landing" if head != created.start and not on_branch else "")
    finally:
        await journal.close()


def _size(root: Path) -> int:
    if root.is_symlink():
        return 0
    return sum(os.lstat(Path(folder, name)).st_size for folder, _, names in os.walk(root) for name in names)
