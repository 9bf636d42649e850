"""Running a program on given inputs in a sandbox, and seeing from outside all that it did."""

import asyncio
import fcntl
import os
import secrets
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from shoal.config.schema.resources import Needs
from shoal.core.errors import RunError
from shoal.core.text import one_line
from shoal.sandbox.base import NOT_STARTED, Command, Mount, Sandbox
from shoal.sandbox.mounts import paths
from shoal.sandbox.process.launch import launch, parked, words
from shoal.sandbox.process.runner import host_failures

MOST_STDIN = 10**6
"""All of it has to fit in a pipe."""
MOST_BYTES = 4 * 10**6
"""The limit for stdout, for stderr, and for the files together."""
MOST_FILES = 1000
_DEEPEST = 50
_MODIFIED = 10**9
_CHUNK = 2**16


@dataclass(frozen=True)
class Inputs:
    """What a program is given in one case."""

    arguments: Sequence[str]
    stdin: bytes
    files: Mapping[str, bytes]
    env: Mapping[str, str]


class FileState(NamedTuple):
    """What is at one path of a case's folder."""

    kind: Literal["file", "folder", "symlink", "special file"]
    mode: int
    data: bytes = b""


@dataclass(frozen=True)
class Observation:
    """All that a program did in one case."""

    code: int
    stdout: bytes
    stderr: bytes
    changes: Mapping[str, FileState | None]
    """What is new or different in the folder. None is for what was deleted."""
    problem: str = ""
    """The limit that the program passed, as the end of a sentence that starts with its name."""


@dataclass(frozen=True)
class CaseRunner:
    """A workspace to run cases in. Their folders are made in `folder`, which no sandbox shows."""

    sandbox: Sandbox
    files: Path
    subfolder: str
    scratch: Path
    folder: Path

    @property
    def working_folder(self) -> Path:
        return self.sandbox.roots(self.files, self.scratch)[0] / self.subfolder

    async def observe(
        self,
        prologue: str,
        program: str,
        inputs: Inputs,
        timeout: float,
        adapt: Callable[[Command], Command] = lambda command: command,
        needs: Needs | None = None,
    ) -> Observation:
        """Run one case. `prologue` runs in the working folder, and `program` follows `exec` in the case's."""
        top = self.folder / f"case-{secrets.token_hex(8)}"
        work = Mount(top / "work", Path("/shoal/case"), writable=True)
        temporary = Mount(top / "tmp", Path("/shoal/tmp"), writable=True)
        with host_failures(), ExitStack() as closing:
            closing.callback(paths.remove_tree, top)
            temporary.source.mkdir(parents=True)
            before = _lay_out(work.source, inputs.files)
            stdout, stderr = _Capture(closing), _Capture(closing)
            ends = {0: _pipe_with(inputs.stdin, closing), 1: stdout.end, 2: stderr.end}
            env = {"TMPDIR": str(self.sandbox.seen_at(temporary)), **inputs.env}
            start = launch(f"{program} {words(inputs.arguments)}", ends, str(self.sandbox.seen_at(work)), 0o022, env)
            command = Command(
                f"{prologue}\n{start}",
                self.files,
                self.subfolder,
                self.scratch,
                top / "log",
                timeout,
                (work, temporary),
                needs=needs,
                descriptors=list(ends.values()),
            )
            ended = await self.sandbox.run(adapt(command))
            if ended.killed == NOT_STARTED:  # That says nothing about the program.
                said = one_line(command.output.read_text(errors="replace"), 300)
                raise RunError(f"A case {NOT_STARTED}: {said}", "See `shoal doctor`, then resume.")
            printed, problem = (stdout.finish(), stderr.finish()), ended.killed
            if max(map(len, printed)) > MOST_BYTES:
                problem = f"printed more than its limit of {MOST_BYTES // 10**6} MB"
            try:
                after = _contents(work.source)
            except _TooMuchError as error:
                after, problem = before, problem or str(error)
        changes = {path: after.get(path) for path in sorted({*before, *after}) if before.get(path) != after.get(path)}
        return Observation(ended.code, *printed, changes, problem)


class _Capture:
    """A pipe and not a file, which `echo >/dev/stderr` would reopen and empty."""

    def __init__(self, closing: ExitStack) -> None:
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self._pipe, self._data = os.fdopen(reading, "rb", buffering=0), bytearray()
        closing.callback(self._close)
        self.end = parked(writing, closing)
        asyncio.get_running_loop().add_reader(reading, self._take)

    def finish(self) -> bytes:
        while not self._pipe.closed and self._take():
            pass
        return bytes(self._data)

    def _take(self) -> bool:
        chunk = self._pipe.read(_CHUNK)
        self._data += chunk or b""
        if len(self._data) > MOST_BYTES:
            self._close()  # The program's next write ends it.
        return bool(chunk)

    def _close(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe.fileno())
            self._pipe.close()


def _pipe_with(data: bytes, closing: ExitStack) -> int:
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        reading = parked(reading, closing)
        if len(data) > fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, len(data))
        pipe.write(data)
    return reading


def _lay_out(root: Path, files: Mapping[str, bytes]) -> dict[str, FileState]:
    """Write a case's files, with the same modes and times for both programs."""
    states = {str(folder): FileState("folder", 0o755) for path in files for folder in Path(path).parents[:-1]}
    states |= {path: FileState("file", 0o644, data) for path, data in files.items()}
    root.mkdir()
    for path, data in files.items():
        paths.write_file(root, path, data)
    for path, state in {**states, ".": FileState("folder", 0o755)}.items():
        (root / path).chmod(state.mode)
        os.utime(root / path, (_MODIFIED, _MODIFIED))
    return states


class _TooMuchError(Exception):
    pass


def _contents(root: Path) -> dict[str, FileState]:
    """All that is in a folder. Nothing runs there any longer, so what `lstat` says of a path stays true."""
    states: dict[str, FileState] = {}
    folders, room = [root], MOST_BYTES
    for folder in folders:
        if len(folder.parts) - len(root.parts) > _DEEPEST or len(bytes(folder)) > 3000:
            raise _TooMuchError("left folders that are nested too deeply to compare")
        folder.chmod(0o700)
        with os.scandir(folder) as items:
            for item in items:
                path, status = Path(item), item.stat(follow_symlinks=False)
                mode, name = stat.S_IMODE(status.st_mode), str(path.relative_to(root))
                room -= status.st_size if stat.S_ISREG(status.st_mode) else 0
                if room < 0 or len(states) == MOST_FILES:
                    raise _TooMuchError(f"left more than {MOST_FILES:,} files, or {MOST_BYTES // 10**6} MB of them")
                if stat.S_ISLNK(status.st_mode):
                    states[name] = FileState("symlink", mode, os.fsencode(os.readlink(path)))
                elif stat.S_ISDIR(status.st_mode):
                    states[name] = FileState("folder", mode)
                    folders.append(path)
                elif stat.S_ISREG(status.st_mode):
                    if not mode & stat.S_IRUSR:
                        path.chmod(mode | stat.S_IRUSR)
                    states[name] = FileState("file", mode, path.read_bytes())
                else:
                    states[name] = FileState("special file", mode)
    return states
