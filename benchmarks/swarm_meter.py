"""Running one harness against the simulated model, and reading what it used from the kernel."""

import asyncio
import os
import re
import resource
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.swarm_server import Script, SimulatedModel

_USUAL_OPEN_FILES = 1024


@dataclass(frozen=True)
class Measured:
    output: bytes
    figures: dict[str, float]


def _own_cpu(pid: int) -> float:
    """The seconds of all of a process's threads, by the clock that clock_getcpuclockid(3) names on Linux."""
    return time.clock_gettime(~pid << 3 | 2)


def _peak_kb(pid: int) -> int:
    """Nothing once it has ended. `ru_maxrss` will not do: a child's starts at its parent's size."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) if found else 0


async def measure(
    script: Script,
    argv_for: Callable[[str], list[str]],
    folder: Path,
    variables: Mapping[str, str],
    hard_files: int | None = None,
) -> Measured:
    """`argv_for` is given the model's address.

    CPU a step is counted from the second request to the last, as libraries finish loading with the first reply."""
    clock: list[float] = []
    model = SimulatedModel(script, lambda: clock.append(_own_cpu(process.pid)))
    server = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=4096)
    limits = (_USUAL_OPEN_FILES, hard_files or resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    output, errors, began = folder / "stdout", folder / "stderr", time.perf_counter()
    with output.open("wb") as stdout, errors.open("wb") as stderr:
        process = subprocess.Popen(
            argv_for(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"),
            cwd=folder,
            env={"PATH": os.defpath, "HOME": str(folder / "home"), "LANG": "C.UTF-8", **variables},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits),
        )
    peak_kb = 0
    try:
        # It is not reaped yet, so that its clock can still be read.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
            peak_kb = max(peak_kb, _peak_kb(process.pid))
            await asyncio.sleep(0.1)
    except BaseException:
        process.kill()
        process.wait()
        raise
    finally:
        server.close()
    seconds, own = time.perf_counter() - began, _own_cpu(process.pid)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, errors.read_text(errors="replace")[-3000:]
    return Measured(
        output.read_bytes(),
        {
            "steps": model.requests,
            "peak_agents_at_work": model.peak_workers,
            "peak_requests": model.peak_requests,
            "peak_mb": round(peak_kb / 1024, 1),
            "cpu_ms_per_step": round((clock[-1] - clock[1]) / (len(clock) - 2) * 1000, 2),
            "commands_cpu_ms_per_step": round((usage.ru_utime + usage.ru_stime - own) / model.requests * 1000, 2),
            "start_cpu_seconds": round(clock[1], 1),
            "end_cpu_seconds": round(own - clock[-1], 1),
            "seconds": round(seconds, 1),
        },
    )
