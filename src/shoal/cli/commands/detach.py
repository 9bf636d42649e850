"""Going on in the background. The foreground stays until the run has begun, so that a bad start is seen there."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from shoal.cli.views.terminal import tell

_RELAYED = (signal.SIGINT, signal.SIGTERM)
_KILLED = 1


class Background:
    """The process that holds the run: in a session of its own, and ignoring hang-ups."""

    def __init__(self, foreground: int) -> None:
        self._foreground = foreground
        os.setsid()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        # The terminal moves to descriptors that no child inherits, since a child would keep a pipe to it open.
        sys.stdout, sys.stderr = _private(sys.stdout), _private(sys.stderr)
        with open(os.devnull, "r+b") as nowhere:
            for standard in range(3):
                os.dup2(nowhere.fileno(), standard)

    def leave(self, log: Path) -> None:
        """Write to `log` from now on, and let the foreground exit."""
        with log.open("ab") as file:
            for stream, standard in ((sys.stdout, 1), (sys.stderr, 2)):
                os.dup2(file.fileno(), stream.fileno(), inheritable=False)
                os.dup2(file.fileno(), standard)
        with suppress(BrokenPipeError):  # The terminal was closed in the meantime.
            os.write(self._foreground, b".")
        os.close(self._foreground)


def split() -> Background | int:
    """Fork. Returns twice: in the new process, and in this one with its exit code. No thread may be running."""
    reading, writing = os.pipe()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)
    if not (child := os.fork()):
        os.close(reading)
        background = Background(writing)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return background
    os.close(writing)
    relayed: list[int] = []

    def relay(number: int, _: object) -> None:
        if not relayed:
            tell("The run had not gone to the background yet, so it is being stopped.")
        relayed.append(number)
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in _RELAYED:
        signal.signal(number, relay)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    with open(reading, "rb", buffering=0) as news:
        if news.read(1) and not relayed:
            return 0
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0:
        tell(f"shoal: The run's process was ended by signal {-code} before the run began.")
    return _KILLED if code < 0 else code


def _private(stream: TextIO) -> TextIO:
    return open(os.dup(stream.fileno()), "w", buffering=1, encoding=stream.encoding, errors="backslashreplace")
