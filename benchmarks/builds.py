"""Warm against cold: the judge's whole check of a one-file edit to a cargo workspace, copying included."""

import argparse
import asyncio
import json
import os
import tempfile
import time
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.work import FILE, Entry
from shoal.git.command import git
from shoal.git.store import TRUNK_REF, Store, create_repository
from shoal.journal.writer import Journal
from shoal.judge.building import build_judge
from shoal.judge.protection.protected_files import Protection
from shoal.sandbox.factory import open_sandbox
from shoal.workspace.local import LocalWorkspaces


async def measure(top: Path, source: Path, edited: str, check: str, folders: list[str]) -> dict[str, float]:
    repository = top / "trunk.git"
    create_repository(repository)
    git(repository, f"--work-tree={source}", "add", "-A")
    identity = ("-c", "user.name=Shoal", "-c", "user.email=shoal@localhost")
    start = git(repository, *identity, "commit-tree", git(repository, "write-tree"), "-m", "Start")
    git(repository, "update-ref", TRUNK_REF, start)
    # The shell's own account of its children: a sandbox's CPU time does not always reach this process.
    config = Config(check={"command": f"{check} && times"}, builds={"folders": folders})
    journal = Journal(top / "journal.db")
    store = Store(repository, journal)
    try:
        tree, sandbox = store.tree(start), open_sandbox(config, source, [], [top], os.environ)
        workspaces, protection = (
            LocalWorkspaces(top, store, sandbox, config, "", []),
            Protection(config, store, tree, ""),
        )
        judge = build_judge(config, journal, store, workspaces, protection, start)
        await judge.baseline()
        text = store.content(tree.file(edited)) + b"\n/// New.\npub fn added_by_the_benchmark() {}\n"
        began, used = time.perf_counter(), time.process_time()
        verdict = await judge.verdict(tree.edit({edited: Entry(FILE, store.save(text))}))
        wall, own, log = time.perf_counter() - began, time.process_time() - used, judge.log(verdict)
        if not verdict.green:
            raise SystemExit(f"The check fails:\n{log}")
        spans = (span.removesuffix("s").split("m") for span in log.split()[-2:])
        cpu = own + sum(60 * int(minutes) + float(seconds) for minutes, seconds in spans)
        return {"wall_s": round(wall, 2), "cpu_s": round(cpu, 2), "crates_compiled": log.count("Compiling ")}
    finally:
        await store.close()
        await journal.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a cargo workspace that builds offline")
    parser.add_argument("file", help="the Rust file in it that gains a function")
    parser.add_argument("--check", default="cargo build")
    given = parser.parse_args()
    if not (given.folder / given.file).is_file():
        parser.error(f"{given.folder} has no file {given.file}")
    for name, folders in (("cold", []), ("warm", ["target"])):
        with tempfile.TemporaryDirectory() as top:
            figures = asyncio.run(measure(Path(top), given.folder.resolve(), given.file, given.check, folders))
        print(json.dumps({"build": name, **figures}))


if __name__ == "__main__":
    main()
