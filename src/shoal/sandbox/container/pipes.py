"""`Command.descriptors` for a container, which inherits none: each pipe is continued through a named one."""

import asyncio
import fcntl
import os
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

_POLLS_TO_DRAIN = 1000


@asynccontextmanager
async def relayed(descriptors: Sequence[int], folder: Path, seen: Path) -> AsyncIterator[str]:
    """Yields the bash that opens them under their numbers, in a container that finds `folder` at `seen`."""
    lines, copiers = [], []
    try:
        with ExitStack() as holding:
            for number in descriptors:
                os.mkfifo(fifo := folder / str(number), 0o600)
                reading = holding.enter_context(open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb"))
                writing = holding.enter_context(fifo.open("wb"))
                os.set_blocking(reading.fileno(), True)
                if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                    copiers.append(_copy(number, writing.fileno()))
                    writing.close()
                    # Opening only to read would wait for a writer, and the copier may have finished.
                    lines.append(f"exec 9<>{seen}/{number}; exec {number}<{seen}/{number}; exec 9<&-; ")
                else:
                    copiers.append(_copy(reading.fileno(), number))
                    reading.close()
                    lines.append(f"exec {number}>{seen}/{number}; ")
            yield "".join(lines)
        for _ in range(_POLLS_TO_DRAIN):
            if all(copier.poll() is not None for copier in copiers):
                break
            await asyncio.sleep(0.005)
    finally:
        for copier in copiers:
            copier.kill()
            copier.wait()


def _copy(source: int, target: int) -> subprocess.Popen[bytes]:
    """Start a copying process. It ends by itself once Shoal and the container have let go of the pipe."""
    return subprocess.Popen(
        ["cat"], stdin=source, stdout=target, stderr=subprocess.DEVNULL, env={}, start_new_session=True
    )
