"""Times publishing, analysis and a rebuild in a large memory, beside plain git."""

import argparse
import asyncio
import json
import os
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

from shoal.core.record import RESULT, SETUP, VERIFICATION, Record
from shoal.core.work import FILE, Entry
from shoal.git.command import git
from shoal.git.objects import BLOB, GitObject, make_object
from shoal.git.tree import EMPTY_TREE, Tree
from shoal.memory import index
from shoal.memory.clusters import open_similarity
from shoal.memory.graph import REFS, REPOSITORY
from shoal.memory.memory import Memory, record_id

_EVALUATOR, _BATCH, _WRITERS = "benchmark", 1000, 20
_KINDS = {RESULT: 75, VERIFICATION: 10, "insight": 10, "hypothesis": 5}


def workload() -> Iterator[tuple[Record, list[GitObject]]]:
    """One evaluator's records. Each result has a new version of a file, and a description of 10 words."""
    chance, results = random.Random(0), []
    words, weights = [f"word{rank}" for rank in range(3000)], list(accumulate(1 / (rank + 10) for rank in range(3000)))
    for number in range(2**31):
        kind = chance.choices(list(_KINDS), list(_KINDS.values()))[0] if results else SETUP
        objects, code = [], ""
        if kind in (SETUP, RESULT):
            objects.append(blob := make_object(BLOB, f"STEP = {number}\n".encode() + b"# unchanged\n" * 80))
            code = Tree.empty(bytes).edit({"solve.py": Entry(FILE, blob.oid)}, objects).oid
        passed = kind in (SETUP, RESULT, VERIFICATION) and chance.random() < 0.9
        record = Record(
            kind, " ".join(chance.choices(words, cum_weights=weights, k=10)), f"agent-{chance.randrange(32)}", "run",
            number, parents=(chance.choice(results[-500:]),) if results else (), evaluator=_EVALUATOR, code=code,
            passed=passed, scores=(number / 1000 + chance.gauss(0, 1),) if passed else (),
            finding=chance.choice(["confirmed", "confirmed", "partial", "failed"]) if kind == VERIFICATION else None,
        )  # fmt: skip
        if code:
            results.append(record_id(record))
        yield record, objects


async def measure(folder: Path, records: int, repeats: int) -> dict[str, object]:
    times: dict[str, list[float]] = {}
    cpu: dict[str, list[float]] = {}

    @contextmanager
    def timing(name: str) -> Iterator[None]:
        start, used = perf_counter(), process_time()
        yield
        times.setdefault(name, []).append((perf_counter() - start) * 1000)
        cpu.setdefault(name, []).append((process_time() - used) * 1000)

    work, repository, load = workload(), folder / REPOSITORY, os.getloadavg()[0]
    for batch, done in enumerate(range(0, records, _BATCH)):
        memory = Memory(folder, f"run-{batch % _WRITERS}")
        await asyncio.gather(*(memory.publish(*next(work)) for _ in range(min(_BATCH, records - done))))
        await memory.close()
    os.sync()

    memory = Memory(folder, "run-0")
    with timing("first_analysis"):
        await memory.analyze(_EVALUATOR)
    for _ in range(repeats):
        item = next(work)
        with timing("publish"):
            await memory.publish(*item)
    await memory.analyze(_EVALUATOR)
    for _ in range(max(1, repeats // 10)):
        await memory.publish(*next(work))
        with timing("analysis_after_publish"):
            before = await memory.analyze(_EVALUATOR)
    await memory.close()

    for file in folder.glob(f"{index.FILE}*"):
        file.unlink()
    memory = Memory(folder, "run-0")
    with timing("rebuild"):
        count = await memory.reindex()
    after = await memory.analyze(_EVALUATOR)
    await memory.close()
    with timing("git_log"):
        logged = git(repository, "log", f"--glob={REFS}*", "--format=%H %P %B").count("shoal record 1")
    if after != before or not logged == count == before.records >= records:
        raise SystemExit(f"The rebuilt index differs: {count} records, against {before.records} and git's {logged}.")

    head, person = (
        before.leaders[0].id,
        {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
    )
    for number in range(repeats):
        with timing("git_commit_tree_and_update_ref"):
            head = git(repository, "commit-tree", EMPTY_TREE, "-p", head, "-m", f"record {number}", env=person)
            git(repository, "update-ref", "refs/peer/head", head)
    figures = {name: _summary(sorted(each)) for name, each in times.items()}
    for name in (name for name in cpu if not name.startswith("git")):  # Git's is spent in other processes.
        figures[name]["median_cpu_ms"] = round(median(cpu[name]), 2)
    return {
        "records": count,
        "measure": type(open_similarity(folder)).__name__,
        "load": [load, os.getloadavg()[0]],
        **figures,
    }


def _summary(times: list[float]) -> dict[str, float]:
    p99 = times[len(times) * 99 // 100]
    return {"times": len(times), "median_ms": round(median(times), 2), "p99_ms": round(p99, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.records < 10 or arguments.repeats < 1:
        parser.error("--records must be at least 10, and --repeats positive")
    with tempfile.TemporaryDirectory(prefix="shoal-memory-") as folder:
        figures = asyncio.run(measure(Path(folder), arguments.records, arguments.repeats))
    print(json.dumps(figures, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
