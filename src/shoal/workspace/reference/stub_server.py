"""Hearing an agent's `reference` command, and taking what the real program needs from that process itself.

The stub writes its process id to a FIFO of Shoal's, and waits. Shoal duplicates the stub's descriptors, so the program
uses the very pipes and files that the agent's shell set up. The host opens no path that an agent chose.
"""

import asyncio
import ctypes
import os
import re
import stat
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shoal.core.errors import ShoalError
from shoal.core.text import encode, one_line
from shoal.sandbox.base import Exit
from shoal.sandbox.mounts.paths import closed_after
from shoal.sandbox.network.sockets import readable
from shoal.sandbox.process.launch import FIRST_RESERVED, parked, word
from shoal.sandbox.process.watchdog import descendants_of

MOST_CALLS = 32
_MOST_DESCRIPTORS = 16
_ANSWER = FIRST_RESERVED
_PIDFD_GETFD = 438  # Python has no wrapper for this system call.
_FAILED = 125
# Keeps a command that floods the FIFO from taking over the event loop.
_SECONDS_BETWEEN_READS = 0.005


def stub(bash: Path, fifo: Path) -> str:
    return f"""#!{bash} -p
# Asks Shoal to run the reference program with the arguments, descriptors and folder of this process.
exec {_ANSWER}<> <(:)
# No redirection may touch this process's own descriptors while Shoal looks at them.
(echo "$$ $#" >{word(fifo)}) || exit {_FAILED}
read -r -u {_ANSWER} code complaint
[[ -z $complaint ]] || echo "reference: $complaint" >&2
exit "$code"
"""


def duplicate(process: int, number: int) -> int:
    """A descriptor of the process that the pidfd `process` stands for."""
    arguments = map(ctypes.c_long, (_PIDFD_GETFD, process, number, 0))
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(*arguments)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@dataclass(frozen=True)
class StubCall:
    """One call of the `reference` command."""

    arguments: list[str]
    descriptors: dict[int, int]
    folder: str
    umask: int
    env: dict[str, str]


class StubServer:
    """The server of the stubs below the process `top`."""

    def __init__(self, top: int, most_processes: int, run: Callable[[StubCall], Awaitable[Exit]]) -> None:
        self._top, self._most_processes, self._run = top, most_processes, run
        self._serving: set[int] = set()

    async def serve(self, fifo: Path) -> None:
        """Serve until cancelled, which ends every call."""
        with closed_after(os.open(fifo, os.O_RDWR | os.O_NONBLOCK)) as requests:
            async with asyncio.TaskGroup() as calls:
                while True:
                    await readable(requests)
                    with suppress(BlockingIOError):
                        asked = re.findall(rb"(?m)^(\d{1,9}) (\d{1,9})$", os.read(requests, 2**16))
                        for pid, count in self._find({int(inner): int(count) for inner, count in asked}):
                            self._serving.add(pid)
                            calls.create_task(self._answer(pid, count, len(self._serving) > MOST_CALLS))
                    await asyncio.sleep(_SECONDS_BETWEEN_READS)

    def _find(self, counts: dict[int, int]) -> Iterator[tuple[int, int]]:
        """The host's id for each process that asked under its id in the sandbox, with its number of arguments."""
        for pid in descendants_of(self._top, self._most_processes) if counts else ():
            with suppress(OSError):
                if pid not in self._serving and (inner := int(_status(pid, b"NSpid"))) in counts:
                    yield pid, counts[inner]

    async def _answer(self, pid: int, count: int, is_too_many: bool) -> None:
        with suppress(OSError), ExitStack() as closing:  # With the stub gone, there is nobody to tell.
            closing.callback(self._serving.discard, pid)
            process = closing.enter_context(closed_after(os.pidfd_open(pid)))
            if pid not in descendants_of(self._top, self._most_processes):  # It has ended, and its id is another's.
                return
            if is_too_many:
                ended = Exit(_FAILED, f"cannot run more than {MOST_CALLS} times at once")
            else:
                ended = await self._run_while_alive(pid, process, count)
            _tell(process, f"{ended.code} {ended.killed and 'the program '}{one_line(ended.killed, 400)}\n")

    async def _run_while_alive(self, pid: int, process: int, count: int) -> Exit:
        async def run() -> Exit:
            try:
                with ExitStack() as closing:
                    return await self._run(_call_of(pid, process, count, closing))
            except (OSError, ShoalError) as error:
                return Exit(_FAILED, f"could not be run: {error}")

        running, gone = asyncio.create_task(run()), asyncio.create_task(readable(process))
        try:
            await asyncio.wait([running, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await end_tasks([running, gone])
        if running.cancelled():
            raise ProcessLookupError
        return running.result()


async def end_tasks(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Cancel them once and see them out. A second cancellation would cut short the killing of their processes."""
    for task in tasks:
        task.cancel()
    interruption = None
    while not all(task.done() for task in tasks):
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError as error:
            interruption = error
    if interruption:
        raise interruption


def _call_of(pid: int, process: int, count: int, closing: ExitStack) -> StubCall:
    def strings(name: str) -> list[str]:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")[:-1]

    numbers = [number for number in map(int, os.listdir(f"/proc/{pid}/fd")) if number < FIRST_RESERVED]
    if len(numbers) > _MOST_DESCRIPTORS:
        raise OSError(f"it can be given at most {_MOST_DESCRIPTORS} open descriptors")
    return StubCall(
        strings("cmdline")[-count:] if count else [],
        {number: parked(duplicate(process, number), closing) for number in numbers},
        os.readlink(f"/proc/{pid}/cwd"),
        int(_status(pid, b"Umask"), 8),
        dict(entry.partition("=")[::2] for entry in strings("environ")),
    )


def _tell(process: int, text: str) -> None:
    with closed_after(duplicate(process, _ANSWER)) as theirs:
        if stat.S_ISFIFO(os.fstat(theirs).st_mode):
            # Opened anew, since the agent could make the shared one block.
            with closed_after(os.open(f"/proc/self/fd/{theirs}", os.O_WRONLY | os.O_NONBLOCK)) as ours:
                os.write(ours, encode(text))


def _status(pid: int, field: bytes) -> bytes:
    """The last number on a line of a process's status."""
    if found := re.search(rb"\n%s:.*\b(\d+)\n" % field, Path(f"/proc/{pid}/status").read_bytes()):
        return found[1]
    raise ProcessLookupError
