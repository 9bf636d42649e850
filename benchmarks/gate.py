"""How fast changes land through the gate, in batches, beside checking them one at a time."""

import argparse
import asyncio
import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.landing import make_start
from benchmarks.workload import Workload
from shoal.config.schema.run import Config
from shoal.core.work import FILE, Change, Entry
from shoal.git.command import git
from shoal.journal.events import Judged, RunCreated
from shoal.journal.writer import Journal
from shoal.run.landing.queue import MergeQueue, Offer
from shoal.run.landing.rules import LandingRules
from shoal.run.plan import Plan
from shoal.run.wiring import RunServices
from shoal.stored.home import new_run
from shoal.teams import find_team

# No model is called: the changes are offered to the queue directly.
_CONFIG = Config.model_validate(
    {"goal": "-", "roles": {"default": "ollama:unused"}, "check": {"command": "! ls bad-*"}}
)


@asynccontextmanager
async def gated_engine(folder: Path, files: dict[str, bytes]) -> AsyncIterator[RunServices]:
    """A run's real queue, judge and sandbox, with the starting commit already judged."""
    git(folder, "init", "--quiet", "checkout")
    run = new_run(folder / "home", folder / "checkout")
    start = make_start(run.repository, files)
    created = RunCreated(run=run.name, repo=str(folder / "checkout"), subfolder="", start=start, head=start)
    journal = Journal(run.journal)
    engine = RunServices(run, journal, created, Plan(_CONFIG, find_team("solo"), {}), os.environ)
    await engine.judge.baseline()
    try:
        yield engine
    finally:
        await engine.store.close()
        await journal.close()


async def offer_together(engine: RunServices, paths: list[str]) -> dict[str, float]:
    """Each change adds one of `paths`. The check fails on a name that starts with `bad-`."""
    queue = MergeQueue(engine.trunk, engine.journal, LandingRules(engine.store, (), ()), engine.judge)
    checks, base, began = Counter(), engine.trunk.head.oid, time.perf_counter()
    engine.journal.listeners.append(lambda event: checks.update([event.tree] if isinstance(event, Judged) else []))
    changes = {path: Change(base, {path: Entry(FILE, engine.store.save(path.encode()))}) for path in paths}
    offers = (Offer(path, "worker-1", f"Add {path}", change) for path, change in changes.items())
    outcomes = [landing.outcome for landing in await asyncio.gather(*map(queue.submit, offers))]
    seconds = time.perf_counter() - began
    engine.journal.listeners.pop()
    assert outcomes == ["refused" if path.startswith("bad-") else "landed" for path in paths]
    return {
        "checks": len(checks),
        "reruns": checks.total() - len(checks),
        "seconds": round(seconds, 2),
        "per_second": round(outcomes.count("landed") / seconds, 1),
    }


async def measure(folder: Path) -> dict[str, object]:
    async with gated_engine(folder, Workload((20, 20, 25)).files) as engine:
        alone = [await offer_together(engine, [f"alone-{n}"]) for n in range(5)]
        return {
            "one_at_a_time_per_second": round(len(alone) / sum(each["seconds"] for each in alone), 1),
            "100_with_one_bad": await offer_together(
                engine, [f"{'bad' if n == 37 else 'mixed'}-{n}" for n in range(100)]
            ),
            "1024_good": await offer_together(engine, [f"good/{n // 32}/{n}" for n in range(1024)]),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="shoal-gate-") as folder:
        figures = asyncio.run(measure(Path(folder)))
    print(json.dumps(figures, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
