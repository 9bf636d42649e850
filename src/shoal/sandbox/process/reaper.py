"""A program that runs its arguments and then ends every process that they left, even if Shoal is killed.

It does for `sandbox = "none"` what a process namespace does for bubblewrap. It starts once for each command, so it
imports little, and nothing of Shoal.
"""

import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the same without enums, which would add a third to the start-up time

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def main(argv: list[str]) -> int:
    awaited = {signal.SIGCHLD, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    os.write(1, b"\0")  # tells Shoal that the command starts, and fails if Shoal is already gone
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    shell = os.posix_spawn(argv[0], argv, os.environ, setsid=True, setsigmask=(), setsigdef=ignored_by_python)
    try:
        while signal.sigwait(awaited) == signal.SIGCHLD:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == shell:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
        return 128 + signal.SIGTERM
    finally:
        _end_descendants()


def _end_descendants() -> None:
    """Kill all that is left. The children of each process that dies become the reaper's, so this works downwards."""
    beyond_reach: set[int] = set()
    while children := _children() - beyond_reach:
        for child in children:
            try:
                os.kill(child, signal.SIGKILL)
            except PermissionError:  # started through sudo
                beyond_reach.add(child)
        for child in children - beyond_reach:
            os.waitpid(child, 0)


def _children() -> set[int]:
    with open("/proc/thread-self/children", "rb") as file:
        return set(map(int, file.read().split()))


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
