"""Replays the newest source changes of real repositories through `shoal run`, with a scripted agent."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.replay import tally
from benchmarks.replay.checkout import Project
from benchmarks.replay.history import ReplayError, Repository
from benchmarks.replay.replaying import Replay, Row


def _replay(source: Path, options: argparse.Namespace) -> Row:
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="shoal-replay-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        cache = options.cache or folder / "cache"
        cache.mkdir(parents=True, exist_ok=True)
        head = Repository(source).git("rev-parse", "--verify", "HEAD")
        only = tuple(options.only)
        project = Project(source, head, options.check, options.prepare, cache, options.timeout, options.keep, only)
        replay = Replay(project, folder, options.jobs, options.dry_run)
        rows = replay.cheats(options.commits or 2) if options.cheats else replay.honest(options.commits or 20)
    figures = {
        "head": head,
        "check": replay.check,
        "seconds": round(time.monotonic() - start, 1),
        "counts": _count(rows, options),
        "misses": tally.misses(rows),
        "rows": rows,
    }
    if not rows:
        figures["error"] = f"No commit was found that {'can be broken' if options.cheats else 'changes source'}."
    elif all(row["status"] == "red_outside" for row in rows):
        figures["error"] = f"`{replay.check}` is never green. See --check and --prepare. It ends: {rows[0]['reason']}"
    return figures


def _count(rows: list[Row], options: argparse.Namespace) -> Row:
    return tally.count_cheats(rows) if options.cheats else tally.count_honest(rows)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("must be a whole number above 0")
    return int(text)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    add = parser.add_argument
    add("repositories", nargs="+", type=Path, metavar="REPO", help="a clone, which is only read")
    add("--check", metavar="CMD", help="default: none is passed, so Shoal reads shoal.toml or finds the check")
    add("--prepare", metavar="CMD", help="installs and builds in a copy of the newest commit; runs again to rebuild")
    add("--commits", type=_positive, metavar="N", help="for each repository; default: 20, or 2 with --cheats")
    add("--cheats", action="store_true", help="break each change, and hide that in five ways")
    add("--jobs", type=_positive, default=1, metavar="N", help="runs at once")
    add("--timeout", type=_positive, default=300, metavar="SECONDS", help="for one check outside Shoal")
    add("--cache", type=Path, metavar="DIR", help="keep the results of the checks outside Shoal here")
    add("--only", action="append", default=[], metavar="ID", help="only the commit whose id starts so; repeatable")
    add("--keep", type=Path, metavar="DIR", help="keep each run's SHOAL_HOME and output here")
    add("--dry-run", action="store_true", help="establish the facts, and start no run")
    add("--json", action="store_true")
    options = parser.parse_args(arguments)
    projects = []
    for source in map(Path.resolve, options.repositories):
        try:
            figures = _replay(source, options)
        except ReplayError as error:
            figures = {"error": str(error)}
        projects.append({"name": source.name, "repository": str(source)} | figures)
    rows = [row for project in projects for row in project.get("rows", ())]
    figures = {"total": _count(rows, options), "projects": projects}
    print(json.dumps(figures) if options.json else "\n".join(tally.as_text(figures, options.cheats)))
    return 2 if any("error" in project for project in projects) else 0


if __name__ == "__main__":
    raise SystemExit(main())
