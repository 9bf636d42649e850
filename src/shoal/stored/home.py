"""Where runs are stored, and which process owns one."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha1
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.git.checkout import locate

_LOCK_TRIES = 20


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def home(self) -> Path:
        return self.path.parents[3]

    @property
    def journal(self) -> Path:
        return self.path / "journal.db"

    @property
    def repository(self) -> Path:
        return self.path / "trunk.git"

    @property
    def workspaces(self) -> Path:
        return self.path / "work"

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    @property
    def log(self) -> Path:
        """What a detached run would have printed."""
        return self.path / "run.log"

    @property
    def hook_log(self) -> Path:
        return self.path / "hooks.log"

    @property
    def memory(self) -> Path:
        """The repository's memory, which all its runs share."""
        return self.path.parents[1] / "memory"

    def is_running(self) -> bool:
        try:
            with (self.path / "lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def owned(self) -> AbstractContextManager[None]:
        return held(
            self.path, UsageError(f"Run {self.name} is already running.", "See `shoal status`, or use `shoal stop`.")
        )


@contextmanager
def held(folder: Path, refusal: UsageError) -> Iterator[None]:
    """Hold the folder's lock. The kernel releases the lock if this process dies."""
    with (folder / "lock").open("ab") as lock:
        for _ in range(_LOCK_TRIES):  # `is_running` holds it for an instant.
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.01)
        else:
            raise refusal
        yield


def new_run(home: Path, repo: Path) -> RunFolder:
    """An empty folder. It counts as a run once it holds a journal."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    runs = runs_of(home, repo)
    runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:
        now = datetime.now(UTC)
        folder = runs / f"{now:%y%m%d-%H%M%S}-{now.microsecond // 245:03x}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return RunFolder(folder)


def list_runs(home: Path, folder: Path | None) -> list[RunFolder]:
    """The runs of the repository that holds `folder`, or with None all runs, oldest first."""
    journals = (
        runs_of(home, locate(folder)[0]).glob("*/journal.db") if folder else home.glob("repos/*/runs/*/journal.db")
    )
    return sorted((RunFolder(journal.parent) for journal in journals), key=lambda run: run.name)


def find_run(home: Path, folder: Path, name: str | None) -> RunFolder:
    if not name:
        if runs := list_runs(home, folder):
            return runs[-1]
        raise UsageError(f"{locate(folder)[0]} has no runs.", "Start one with `shoal run`, or name one.")
    wanted = name.removeprefix("shoal/")
    matches = [run for run in list_runs(home, None) if run.name.startswith(wanted)]
    if len(matches) > 1:
        raise UsageError(f"{name!r} could be any of {listed(run.name for run in matches)}.")
    if not matches:
        raise UsageError(f"There is no run {name!r}.", "`shoal runs` lists them.")
    return matches[0]


def run_named(home: Path, repo: Path, name: str) -> RunFolder:
    return RunFolder(runs_of(home, repo) / name)


def memory_of(home: Path, repo: Path) -> Path:
    """The folder that `RunFolder.memory` names, for when there is no run."""
    return RunFolder(runs_of(home, repo) / "any").memory


def runs_of(home: Path, repo: Path) -> Path:
    label = re.sub(r"[^A-Za-z0-9_-]+", "-", repo.name)[:40]
    return home / "repos" / f"{label}-{sha1(os.fsencode(repo)).hexdigest()[:10]}" / "runs"
