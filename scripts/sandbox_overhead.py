"""Measure what starting an empty command costs in each sandbox: .venv/bin/python scripts/sandbox_overhead.py"""

import asyncio
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from shoal.core.config import Config
from shoal.workspace.sandbox import Command, Exit, open_sandbox

REPEATS = 100
BARE = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "bash", "-c", ":"]


def processor_time():
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return [usage.ru_utime + usage.ru_stime for usage in usages]


async def measure(name, run):
    before, waits = processor_time(), []
    for _ in range(REPEATS):
        start = time.perf_counter()
        await run()
        waits.append(time.perf_counter() - start)
    own, below = (1000 * (end - start) / REPEATS for start, end in zip(before, processor_time(), strict=True))
    print(f"{name}: median {1000 * statistics.median(waits):.1f} ms; CPU {own:.1f} ms in Shoal, {below:.1f} ms outside")


async def main(top):
    for folder in ("checkout", "workspace", "scratch"):
        (top / folder).mkdir()
    command = Command(":", top / "workspace", "", top / "scratch", top / "output", timeout=60)

    async def bare():
        subprocess.run(BARE, check=True)

    await measure("bwrap alone, with three mounts", bare)
    for kind in ("bubblewrap", "none"):
        sandbox = open_sandbox(Config(sandbox=kind), top / "checkout", [], [], os.environ)

        async def run(sandbox=sandbox):
            assert await sandbox.run(command) == Exit(0)

        await measure(kind, run)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
