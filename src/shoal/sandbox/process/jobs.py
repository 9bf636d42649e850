import asyncio
import os
import re
import shutil
import signal
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from shoal.core.protocols import CommandResult
from shoal.core.text import encode
from shoal.sandbox.base import Exit
from shoal.sandbox.mounts.paths import closed_after, remove_tree
from shoal.sandbox.process.launch import word
from shoal.sandbox.process.runner import MAX_OUTPUT, host_failures, past_output_limit, past_time_limit

_SCRIPT = Path(__file__).with_name("run-jobs")
_REPORT = re.compile(rb"(\d{1,9}) (started|ended) (\d{1,9})\n")
_PIPE_BYTES = 2**20
"""The most that a pipe can be made to hold."""
_SECONDS_TO_ANSWER = 20
_KILLED = 128 + signal.SIGKILL
_BROKEN = "ended with the sandbox that it shared with the background commands"


@dataclass(eq=False)
class Job:
    """One command among the `Jobs` of a sandbox."""

    log: Path
    timeout: float
    input: Path
    """The path of its input, as commands see it."""
    exit: Exit | None = None
    pid: int = 0
    """Its id in the sandbox."""
    has_started: asyncio.Event = field(default_factory=asyncio.Event)
    is_over: asyncio.Event = field(default_factory=asyncio.Event)
    killed: str = ""
    size: int = 0
    closing: ExitStack = field(default_factory=ExitStack)


class Jobs:
    """A sandbox that stays, and runs several commands side by side until the last has ended.

    To the `Sandbox`, all of this is one command: the script `run-jobs`. So the jobs share its network, services and
    limits, and end with it. They talk to Shoal through pipes in a folder that they cannot change.
    """

    def __init__(self, folder: Path, seen: Path, execute: Callable[[str], Awaitable[CommandResult]]) -> None:
        """`execute` runs a script in a sandbox that shows `folder` at `seen`."""
        self._folder, self._seen = folder, seen
        self._running: dict[int, Job] = {}
        self._numbers = count(1)
        self._why = ""
        self._failure: BaseException | None = None
        self._is_up = False
        with host_failures(), ExitStack() as closing:
            folder.mkdir()
            closing.callback(remove_tree, folder)
            shutil.copyfile(_SCRIPT, folder / _SCRIPT.name)
            self._requests = _pipe(folder / "requests", closing)
            _listen(folder / "reports", closing, self._hear)
            self._closing = closing.pop_all()
        self._task = asyncio.ensure_future(execute(f'"$BASH" {word(seen / _SCRIPT.name)} {word(seen)}'))
        self._task.add_done_callback(self._clear_up)

    @property
    def is_open(self) -> bool:
        return not self._why and not self._task.done()

    def start(self, script: bytes, log: Path, timeout: float, has_input: bool) -> Job:
        """Start a job. `timeout` counts from when the sandbox is up."""
        number = next(self._numbers)
        job, folder = Job(log, timeout, self._seen / str(number) / "input"), self._folder / str(number)
        self._running[number] = job
        with host_failures():
            folder.mkdir()
            job.closing.callback(remove_tree, folder)
            (folder / "script").write_bytes(script)
            log.write_bytes(b"")
            _listen(folder / "output", job.closing, partial(self._copy, job))
            if has_input:
                os.mkfifo(folder / "input", 0o600)
        self._request(f"run {number}")
        if self._is_up:
            _after(_SECONDS_TO_ANSWER, job, lambda: None if job.pid else self._shut(_BROKEN))
        return job

    def end(self, job: Job, why: str) -> None:
        if job.exit or job.killed:
            return
        job.killed = why
        if job.pid <= 1:
            self._shut(_BROKEN)
            return
        self._request(f"end {job.pid}")
        # A job can stop or kill the script that would end it.
        _after(_SECONDS_TO_ANSWER, job, partial(self._shut, _BROKEN))

    async def close(self, why: str = _BROKEN) -> None:
        """End all jobs. No process is left when this returns."""
        self._shut(why)
        await asyncio.wait([self._task])
        failure, self._failure = self._failure, None
        if failure:
            with host_failures():
                raise failure

    def _shut(self, why: str) -> None:
        if self.is_open:
            self._why = why
            self._task.cancel()

    def _request(self, line: str) -> None:
        with suppress(BlockingIOError):  # Then no answer comes either.
            os.write(self._requests, f"{line}\n".encode())

    def _hear(self, reports: bytes) -> None:
        for number, what, value in _REPORT.findall(reports):
            if not (job := self._running.get(int(number))) or not self.is_open:
                continue
            if what == b"ended":
                self._finish(self._running.pop(int(number)), Exit(_KILLED if job.killed else int(value), job.killed))
                if not self._running:
                    self._shut(_BROKEN)
            elif not job.pid:
                job.pid, self._is_up = int(value), True
                job.has_started.set()
                _after(job.timeout, job, partial(self.end, job, past_time_limit(job.timeout)))

    def _copy(self, job: Job, data: bytes) -> None:
        try:
            with job.log.open("ab") as file:
                file.write(data[: max(0, MAX_OUTPUT - job.size)])
        except OSError as error:
            self._failure = error
            self._shut(_BROKEN)
        job.size += len(data)
        if job.size > MAX_OUTPUT and job.pid:
            self.end(job, past_output_limit())

    def _finish(self, job: Job, ended: Exit) -> None:
        job.exit = ended
        job.closing.close()
        job.has_started.set()
        job.is_over.set()

    def _clear_up(self, task: asyncio.Future[CommandResult]) -> None:
        self._failure = self._failure or (None if task.cancelled() else task.exception())
        whole = CommandResult(0, "") if task.cancelled() or task.exception() else task.result()
        for job in self._running.values():
            self._finish(job, Exit(_KILLED, job.killed or whole.killed or self._why or _BROKEN))
            self._copy(job, encode(whole.output))
        self._closing.close()


def _after(seconds: float, job: Job, action: Callable[[], object]) -> None:
    """Call `action` after `seconds`, unless the job has ended by then."""
    job.closing.callback(asyncio.get_running_loop().call_later(seconds, action).cancel)


def _pipe(path: Path, closing: ExitStack) -> int:
    """A new named pipe that is open at both ends, so that neither side ever waits for the other to open it."""
    os.mkfifo(path, 0o600)
    return closing.enter_context(closed_after(os.open(path, os.O_RDWR | os.O_NONBLOCK)))


def _listen(path: Path, closing: ExitStack, take: Callable[[bytes], None]) -> None:
    pipe, loop = _pipe(path, closing), asyncio.get_running_loop()

    def read() -> None:
        with suppress(BlockingIOError):
            take(os.read(pipe, _PIPE_BYTES))

    loop.add_reader(pipe, read)
    closing.callback(read)
    closing.callback(loop.remove_reader, pipe)
