"""Workspaces on this machine: plain checkouts, whose commands run in the run's sandbox."""

import asyncio
import errno
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

from shoal.core.config import Config
from shoal.core.errors import ToolError
from shoal.core.protocols import CommandResult, Snapshot
from shoal.core.text import encode, join_ends
from shoal.core.work import Change, Files
from shoal.gitstore.store import Store
from shoal.workspace import paths
from shoal.workspace.ignore import ALWAYS_IGNORED, Ignores
from shoal.workspace.sandbox import Command, Mount, Sandbox
from shoal.workspace.scan import Known, Scan, outlast_clock_tick, stamp_of

T = TypeVar("T")

_SETUP_OUTPUT = 4000
_GIT_CONFIG = """\
[core]
repositoryformatversion = 0
filemode = true
[diff]
ignoreSubmodules = all
[gc]
auto = 0
"""


@dataclass(frozen=True)
class LocalWorkspaces:
    folder: Path
    """Holds `work/`, which is rebuilt from the journal, and the owners' `scratch/` and `output/`."""
    store: Store
    sandbox: Sandbox
    config: Config
    subfolder: str
    shared: Sequence[str]

    async def open(self, owner: str, change: Change) -> "LocalWorkspace":
        workspace = LocalWorkspace(self, owner)
        try:
            await workspace.create(change)
        except BaseException:
            await workspace.remove()
            raise
        return workspace


class LocalWorkspace:
    def __init__(self, site: LocalWorkspaces, owner: str) -> None:
        self._site = site
        self._store = site.store
        self._folder = site.folder / "work" / f"{owner or 'copy'}-{secrets.token_hex(4)}"
        self._files = self._folder / "files"
        self._scratch = site.folder / "scratch" / owner if owner else self._folder / "scratch"
        output = site.folder / "output" / owner if owner else self._folder / "output"
        self._output = Mount(output, Path("/shoal/output"))
        self._objects = Mount(site.store.path / "objects", Path("/shoal/objects"))
        self._ignored = [*ALWAYS_IGNORED, *site.config.ignore]
        self._known: dict[str, Known] = {}
        self._change = Change("", {})
        self._git_head = ""
        self._seen_root, scratch = site.sandbox.roots(self._files, self._scratch)
        self.scratch = str(scratch)
        self.setup: CommandResult | None = None

    async def create(self, change: Change) -> None:
        await _in_thread(lambda: self._make_folders(change.base))
        await self.checkout(change)
        if command := self._site.config.setup:
            self.setup = await self.run(command, self._site.config.limits.max_command_time, _SETUP_OUTPUT)
            await self._rescan()  # From now on, what setup wrote is part of the picture and nobody's change.

    async def run(self, script: str, timeout: float, limit: int, env: Mapping[str, str] | None = None) -> CommandResult:
        if self._git_head != self._change.base:
            # The agent owns this .git, so only a command in the sandbox may touch it.
            self._git_head = self._change.base
            await self._store.publish()
            script = f"git reset -q {self._git_head} >/dev/null 2>&1\n{script}"
        log, seen = self._new_output_file()
        mounts = (self._output, self._objects)
        command = Command(script, self._files, self._site.subfolder, self._scratch, log, timeout, mounts, env or {})
        ended = await self._site.sandbox.run(command)
        return CommandResult(ended.code, _take_output(log, limit, seen), ended.killed)

    async def read(self, path: str) -> bytes:
        root, inner = self._locate(path, writing=False)
        with _as_tool_error("read", path):
            return await _in_thread(lambda: paths.read_file(root, inner, self._site.config.limits.file_size))

    async def write(self, path: str, data: bytes) -> None:
        root, inner = self._locate(path, writing=True)
        with _as_tool_error("write", path):
            await _in_thread(lambda: paths.write_file(root, inner, data))

    async def keep_text(self, text: str) -> str:
        file, seen = self._new_output_file()
        await _in_thread(lambda: file.write_bytes(encode(text)))
        return seen

    async def snapshot(self) -> Snapshot:
        changed, scan = await self._rescan()
        for data in scan.blobs:
            self._store.save(data)
        base, files = self._store.tree(self._change.base), dict(self._change.files)
        for path, entry in changed.items():
            if entry == base.file(path):
                files.pop(path, None)
            else:
                files[path] = entry
        self._change = Change(self._change.base, files)
        return Snapshot(self._change, scan.unsaved)

    async def checkout(self, change: Change) -> None:
        current = self._store.tree_with(self._change) if self._change.base else self._store.empty_tree
        target = self._store.tree_with(change)
        if current.oid != target.oid:
            with _as_tool_error("update", "the workspace"):
                await _in_thread(lambda: self._apply(current.diff(target)))
        self._change = change

    async def remove(self) -> None:
        await _in_thread(lambda: paths.remove_tree(self._folder))

    async def _rescan(self) -> tuple[Files, Scan]:
        """What differs from the last look."""
        base, site = self._store.tree(self._change.base), self._site
        scan = Scan(self._known, base, self._change.files, frozenset(site.shared), site.config.limits.file_size)
        with _as_tool_error("read", "the workspace"):
            await _in_thread(lambda: scan.run(self._files, Ignores().within("", self._ignored)))
        before, self._known = self._known, scan.found
        changed: Files = dict.fromkeys(before.keys() - scan.found.keys())
        for path, known in scan.found.items():
            if path not in before or before[path].entry != known.entry:
                changed[path] = known.entry
        return changed, scan

    def _apply(self, files: Files) -> None:
        root = self._files
        for path in (path for path, entry in files.items() if not entry):
            paths.delete(root, path)
            self._known.pop(path, None)
        for path, entry in files.items():
            if entry:
                self._known[path] = Known(
                    entry, stamp_of(paths.place(root, path, entry.mode, self._store.content(entry)))
                )
        outlast_clock_tick()

    def _make_folders(self, base: str) -> None:
        git_files = {
            "HEAD": "ref: refs/heads/work\n",
            "refs/heads/work": f"{base}\n",
            "config": _GIT_CONFIG,
            "objects/info/alternates": f"{self._site.sandbox.seen_at(self._objects)}\n",
            "info/exclude": "\n".join([*self._ignored, *(f"/{path}" for path in self._site.shared), ""]),
        }
        if (shallow := self._store.path / "shallow").exists():
            git_files["shallow"] = shallow.read_text()
        for name, text in git_files.items():
            file = self._files / ".git" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.fsencode(text))
        for folder in (self._files / self._site.subfolder, self._scratch, self._output.source):
            folder.mkdir(parents=True, exist_ok=True)

    def _new_output_file(self) -> tuple[Path, str]:
        name = f"{secrets.token_hex(4)}.txt"
        return self._output.source / name, str(self._site.sandbox.seen_at(self._output) / name)

    def _locate(self, path: str, writing: bool) -> tuple[Path, str]:
        """The host folder that a path of the sandbox lies in, and the path from there."""
        whole = PurePosixPath(os.path.normpath(self._seen_root / self._site.subfolder / path))
        outputs = [] if writing else [(self._output.source, self._site.sandbox.seen_at(self._output))]
        for folder, seen in [(self._files, self._seen_root), *outputs, (self._scratch, Path(self.scratch))]:
            if whole.is_relative_to(seen):
                inner = whole.relative_to(seen)
                if folder is self._files and any(inner.is_relative_to(shared) for shared in self._site.shared):
                    raise ToolError(f"{path} is shared and read-only. Read it with bash.")
                return folder, str(inner)
        raise ToolError(f"{path} is outside the repository and {self.scratch}.")


async def _in_thread(work: Callable[[], T]) -> T:
    """Even when cancelled, this returns only after the thread has, so that clean-up never races with it."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running])
        running.exception()
        raise


@contextmanager
def _as_tool_error(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ToolError(f"Cannot {verb} {path!r}: {error}.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        linked = error.errno in (errno.ELOOP, errno.ENOTDIR)
        cause = "part of the path is a symlink or a file; give the real path" if linked else error.strerror or error
        raise ToolError(f"Cannot {verb} {path}: {cause}.") from error


def _take_output(log: Path, limit: int, seen: str) -> str:
    """A command's output. The file stays only if there was too much to show."""
    with log.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            head = file.read(limit // 2)
            file.seek(size - limit // 2)
            return join_ends(head, file.read(limit // 2), size, seen)
        text = file.read(limit).decode(errors="replace")
    log.unlink()
    return text
