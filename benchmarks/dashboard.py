"""How soon the dashboard opens on a synthetic run of a million events, and what it costs a live run.

The peer of the first is one plain pass over the journal, and of the second the same simulated run with nobody watching.
"""

import argparse
import asyncio
import json
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.long_run import plain_pass, shoal
from benchmarks.swarm import run_shoal
from benchmarks.swarm_server import Script
from benchmarks.synthetic_run import settings, write_run
from shoal.stored.home import RunFolder
from tests.support.browser import chromium

_READY = {"Agents": "svg.timeline", "Trunk": ".card table", "Memory": ".card"}


@contextmanager
def served(run: RunFolder) -> Iterator[str]:
    with shoal(run, "ui", run.name, "--no-open", stderr=subprocess.DEVNULL) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGINT)


def opening(run: RunFolder, browser) -> dict[str, float]:
    """With a new server, and a page that has nothing cached."""
    page, began, times = browser.new_page(), time.perf_counter(), {}

    def lap(name: str, selector: str, since: float) -> None:
        page.locator(selector).first.wait_for(timeout=60_000)
        times[name] = time.perf_counter() - since

    with served(run) as link:
        times["server_start_s"] = (asked := time.perf_counter()) - began
        page.goto(link, wait_until="commit")
        lap("overview_s", ".tile", asked)
        lap("overview_with_charts_s", ".chart svg", asked)
        for view, selector in _READY.items():
            clicked = time.perf_counter()
            page.get_by_role("link", name=view, exact=True).first.click()
            lap(f"{view.lower()}_s", f"main[data-key*='/{view.lower()}/'] {selector}", clicked)
    page.close()
    return times


def large_run(events: int, agents: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="shoal-dashboard-") as name, chromium() as browser:
        folder, config = Path(name), settings(agents, "http://127.0.0.1:9/v1")
        made = threading.Thread(target=asyncio.run, args=[write_run(folder / "home", folder / "repo", config, events)])
        made.start()  # Playwright has this thread's event loop.
        made.join()
        run = RunFolder(next(folder.rglob("journal.db")).parent)
        laps = [opening(run, browser) for _ in range(3)]
        began = time.perf_counter()
        with shoal(run, "report", "--out", str(folder / "report.html")) as process:
            assert process.wait() == 0
        return {
            **{key: round(statistics.median(lap[key] for lap in laps), 2) for key in laps[0]},
            "report_s": round(time.perf_counter() - began, 1),
            "report_mb": round((folder / "report.html").stat().st_size / 10**6, 1),
            "plain_pass_s": plain_pass(run),
        }


@contextmanager
def watching(folder: Path) -> Iterator[None]:
    """The server and the browser run on the run's own cores."""
    ended, seen = threading.Event(), []

    def watch() -> None:
        with chromium() as browser:
            while not (journals := list(folder.glob("state/repos/*/runs/*/journal.db"))) and not ended.wait(0.5):
                pass
            with served(RunFolder(journals[0].parent)) as link:
                page = browser.new_page()
                page.goto(link)
                ended.wait()
                seen.append(page.locator(".tile").count())

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
    assert seen == [4], "the page never showed the run"


def slowdown(script: Script, pairs: int) -> dict[str, object]:
    runs = [(run_shoal(script), run_shoal(script, beside=watching)) for _ in range(pairs)]
    alone, watched = ([run["seconds"] for run in each] for each in zip(*runs, strict=True))
    return {"alone_s": alone, "watched_s": watched, "slowdown": round(sum(watched) / sum(alone) - 1, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="0 leaves the large run out")
    parser.add_argument("--agents", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=5, help="commands for each agent of the live run")
    parser.add_argument("--latency", type=float, default=10, help="mean seconds a reply")
    parser.add_argument("--pairs", type=int, default=2, help="live runs without and with; 0 leaves them out")
    options = parser.parse_args()
    script = Script(options.agents, options.steps, options.latency)
    figures = {
        "synthetic": options.events and large_run(options.events, options.agents),
        "simulated": options.pairs and slowdown(script, options.pairs),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
