"""Writing delivered code as `programbench eval` wants it: RUN/TASK/submission.tar.gz."""

import filecmp
import gzip
import io
import os
import re
import tarfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, RepositoryOpenFlag

from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.lab.cells import Cell
from shoal.stored.home import RunFolder
from shoal.stored.stored_run import StoredRun, read_progress

_SCRIPT = "compile.sh"
_TIME = 946_684_800  # Not 0, which tar and make take for a mistake.


@dataclass
class Submitted:
    """The archives that were written, and the warnings for the user."""

    written: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def submit_run(run: RunFolder, task: str, out: Path) -> Submitted:
    tree, done = _delivered(run), Submitted()
    if not _has_script(tree):
        raise UsageError(
            f"Run {run.name} delivered no {_SCRIPT}, so ProgramBench would give it 0.",
            "It has to be at the top of the working folder, and to build ./executable.",
        )
    _write(tree, out / task, done)
    return done


def submit_study(cells: Sequence[Cell], tasks: Collection[str], out: Path) -> Submitted:
    """Write a folder for each arm and repeat. A failed run is written too, since to drop it would raise the mean."""
    done, names = Submitted(), _folder_names(cells)
    others = sorted({cell.task.name for cell in cells} - set(tasks))
    if not (cells := [cell for cell in cells if cell.task.name in tasks]):
        raise UsageError(
            f"No task of the study is one of ProgramBench's: it has {listed(others)}.",
            "A task's folder must be named by its id, as `shoal tasks programbench list` gives it.",
        )
    if not any(cell.run for cell in cells):
        raise UsageError("The study has no runs.", "Give the same --tasks, --model and --set as to `shoal compare`.")
    if others:
        done.warnings.append(f"Left out, since ProgramBench has no such task: {listed(others)}.")
    for cell in cells:
        try:
            if not (run := cell.run):
                raise UsageError("It has not run.")
            tree = _delivered(run)
        except UsageError as error:
            done.warnings.append(f"Nothing is written for {cell.label}. {error.message}")
            continue
        if not _has_script(tree):
            done.warnings.append(f"{cell.label} delivered no {_SCRIPT}, and will score 0.")
        _write(tree, out / f"{names[cell.arm.name]}-{cell.repeat}" / cell.task.name, done)
    return done


def _folder_names(cells: Sequence[Cell]) -> dict[str, str]:
    names = {cell.arm.name: re.sub(r"\W+", "-", cell.arm.name).strip("-")[:50] or "arm" for cell in cells}
    if len({name.lower() for name in names.values()}) == len(names):
        return names
    return {arm: f"{number}-{name}" for number, (arm, name) in enumerate(names.items(), 1)}


def _delivered(run: RunFolder) -> pygit2.Tree:
    """The working folder, in the commit that the run delivered, wherever its branch has gone since."""
    progress = read_progress(run)
    if not progress.ending or not (commit := progress.ending.commit):
        raise UsageError(f"Run {run.name} has delivered nothing yet.", "Let it end, or resume it.")
    with StoredRun(run) as stored:
        subfolder = stored.created.subfolder
    for place in (progress.repo, str(run.repository)):
        try:
            top = pygit2.Repository(place, RepositoryOpenFlag.NO_SEARCH)[commit].peel(pygit2.Tree)
            return (top / subfolder).peel(pygit2.Tree) if subfolder else top
        except (pygit2.GitError, KeyError):
            continue
    raise UsageError(f"What run {run.name} delivered, {commit[:10]}, is no longer in {progress.repo}.")


def _has_script(tree: pygit2.Tree) -> bool:
    return _SCRIPT in tree and isinstance(tree[_SCRIPT], pygit2.Blob)


def _write(tree: pygit2.Tree, folder: Path, done: Submitted) -> None:
    """Pack `tree`, always to the same bytes. `git archive` is not used, since it obeys the agents' .gitattributes."""
    folder.mkdir(parents=True, exist_ok=True)
    path, draft = folder / "submission.tar.gz", folder / ".submission.partial"
    with (
        draft.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for member, data in _members(tree):
            archive.addfile(member, io.BytesIO(data))
    is_same = path.exists() and filecmp.cmp(path, draft, shallow=False)
    if not is_same and (folder / f"{folder.name}.eval.json").exists():
        done.warnings.append(f"{folder} holds the results of other code. Run `programbench eval --force`.")
    draft.replace(path)
    done.written.append(str(path))


def _members(top: pygit2.Tree) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    folders = [("", top)]
    for prefix, tree in folders:
        for entry in tree:
            member, data = tarfile.TarInfo(prefix + os.fsdecode(entry.raw_name or b"")), b""
            member.mtime, member.mode = _TIME, 0o644 if entry.filemode == FileMode.BLOB else 0o755
            if not isinstance(entry, pygit2.Blob):  # A submodule is an empty folder, as in a clone.
                member.type = tarfile.DIRTYPE
                folders += [(f"{member.name}/", entry)] if isinstance(entry, pygit2.Tree) else []
            elif entry.filemode == FileMode.LINK:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(entry.data)
            else:
                data, member.size = entry.data, entry.size
            yield member, data
