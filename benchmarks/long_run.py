"""How soon `status` answers and `resume` gets to work on a synthetic run of a million events.

Each figure is the wall time of a whole `shoal` process. The peer is one plain pass over the same journal.
"""

import argparse
import asyncio
import json
import os
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.synthetic_run import settings, write_run
from shoal.journal.folds.progress import Progress
from shoal.journal.reader import JournalReader
from shoal.journal.snapshot import snapshot_path
from shoal.stored.home import RunFolder

_REPEATS = 3
_FIRST_AGENTS = 8
_PATIENCE = 120


class SilentServer(ThreadingHTTPServer):
    """Notes when each request arrives, and answers none."""

    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Listener)
        self.arrivals: list[tuple[float, int]] = []
        """The time of each request, and the messages in it."""
        self.done = threading.Event()


class _Listener(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.arrivals.append((time.perf_counter(), body.count(b'"role"')))
        self.server.done.wait()


def shoal(run: RunFolder, *arguments: str, **pipes: object) -> subprocess.Popen[str]:
    env = {"PATH": os.environ["PATH"], "HOME": str(run.home), "SHOAL_HOME": str(run.home)}
    command = [sys.executable, "-m", "shoal", *arguments]
    return subprocess.Popen(command, cwd=run.home.parent / "repo", env=env, text=True, stdout=subprocess.PIPE, **pipes)


def timed(run: RunFolder, *arguments: str, expect: str, repeats: int = _REPEATS) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        with shoal(run, *arguments) as process:
            output = process.communicate()[0]
        times.append(time.perf_counter() - began)
        assert process.returncode == 0 and expect in output, output[:2000]
    return round(statistics.median(times), 2)


def plain_pass(run: RunFolder) -> float:
    began = time.perf_counter()
    with closing(sqlite3.connect(run.journal)) as database:
        for (data,) in database.execute("SELECT data FROM events"):
            json.loads(data)
    return round(time.perf_counter() - began, 2)


def resume(run: RunFolder, server: SilentServer) -> dict[str, float]:
    """Resume the run, ask for its status while it works, and stop it."""
    log, began = run.home / "resume.txt", time.perf_counter()
    with log.open("w") as errors, shoal(run, "resume", "--json", stderr=errors) as process:
        try:
            while len(server.arrivals) < _FIRST_AGENTS:
                assert process.poll() is None and time.perf_counter() - began < _PATIENCE, log.read_text()[-2000:]
                time.sleep(0.02)
            live = timed(run, "status", expect=": running")
            stopping = time.perf_counter()
            process.send_signal(signal.SIGINT)
            report = json.loads(process.communicate(timeout=_PATIENCE)[0])
        finally:
            process.kill()
    assert report["status"] == "stopped" and report["branch"], report["reason"]
    assert max(messages for _, messages in server.arrivals) > 2, "the agents have lost their transcripts"
    return {
        "resume_first_request_s": round(server.arrivals[0][0] - began, 2),
        f"resume_request_{_FIRST_AGENTS}_s": round(server.arrivals[_FIRST_AGENTS - 1][0] - began, 2),
        "status_live_s": live,
        "stop_s": round(time.perf_counter() - stopping, 2),
    }


def measure(folder: Path, events: int, agents: int, server: SilentServer) -> dict[str, object]:
    config = settings(agents, f"http://127.0.0.1:{server.server_port}/v1")
    run = asyncio.run(write_run(folder / "home", folder / "repo", config, events))
    with JournalReader(run.journal) as reader:
        truth = Progress.read(reader)
    calls = f"in {truth.spend.total.calls:,} calls"
    figures = {
        "run": "synthetic",
        "events": truth.events,
        "agents": len(truth.agents),
        "landings": truth.landed,
        "journal_mb": round(run.journal.stat().st_size / 2**20),
        "plain_pass_s": plain_pass(run),
        "status_killed_s": timed(run, "status", expect=calls),
        "status_json_s": timed(run, "status", "--json", expect=f'"calls": {truth.spend.total.calls},'),
        "runs_s": timed(run, "runs", expect="interrupted"),
        **resume(run, server),
        "status_ended_s": timed(run, "status", expect=": stopped"),
    }
    snapshot_path(run.journal).unlink()
    return figures | {"status_without_snapshot_s": timed(run, "status", expect=": stopped", repeats=1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--agents", type=int, default=1024, help="default: %(default)s")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.agents <= _FIRST_AGENTS or options.events < 20 * options.agents:
        parser.error(f"it takes more than {_FIRST_AGENTS} agents, and 20 events for each")
    with tempfile.TemporaryDirectory(prefix="shoal-long-run-") as folder, SilentServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            figures = measure(Path(folder).resolve(), options.events, options.agents, server)
        finally:
            server.done.set()
            server.shutdown()
    print(json.dumps(figures) if options.json else "\n".join(f"{name:28}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
