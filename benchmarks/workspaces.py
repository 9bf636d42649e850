"""Time and disk to make a workspace, save a step in it and update it, beside git; and the cost of a command."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.landing import make_start
from benchmarks.workload import Workload
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.work import FILE, Change, Entry
from shoal.git.command import git
from shoal.git.store import Store
from shoal.journal.writer import Journal
from shoal.sandbox.base import Command, Exit
from shoal.sandbox.factory import open_sandbox, require_overlays
from shoal.trunk.trunk import Trunk
from shoal.workspace.local import LocalWorkspaces

_COMMANDS = 50
Figures = dict[str, float | str]


class Clock:
    """The median wall time of each thing, and of the CPU time that it takes in this process."""

    def __init__(self) -> None:
        self._samples: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self._samples[f"{name}_ms"].append(time.perf_counter() - wall)
        self._samples[f"{name}_cpu_ms"].append(time.process_time() - cpu)

    def figures(self) -> Figures:
        return {name: round(1000 * statistics.median(times), 2) for name, times in self._samples.items()}


def megabytes(*folders: Path) -> float:
    return round(sum(path.lstat().st_blocks for top in folders for path in (top, *top.rglob("*"))) * 512 / 10**6, 3)


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"Wrong result: {what} is {found!r}, not {expected!r}.")


async def time_workspaces(top: Path, store: Store, commits: list[str], paths: list[str], kind: str, repeats: int):
    """The second commit changes the first three of `paths`; the agent edits the last two."""
    config, folder, clock = Config(workspaces=kind), top / kind, Clock()
    if kind == "overlay":
        try:
            require_overlays(config, top, os.environ)
        except UsageError as error:
            return {"skipped": str(error)}
    sandbox = open_sandbox(config, top / "checkout", [], [], os.environ)
    workspaces, used = LocalWorkspaces(folder, store, sandbox, config, "", []), []

    async def make(name: str):
        with clock.timing(name):
            workspace = await workspaces.open(f"agent{len(used)}", Change(commits[0], {}))
            data = await workspace.read(paths[0])
        require("a file", data, store.content(store.tree(commits[0]).file(paths[0])))
        used.append(workspace)
        return workspace

    await make("make_first")
    for _ in range(repeats):
        workspace = await make("make")
        size = megabytes(*folder.glob(f"work/agent{len(used) - 1}-*"))
        with clock.timing("git_status"):
            ended = await workspace.run("git status --short", 600, 1000)
        require("git's status", (ended.code, ended.output), (0, ""))
        with clock.timing("command"):
            await workspace.run(f"echo edited >>{paths[-1]}", 600, 1000)
        with clock.timing("save_after_command"):
            await workspace.snapshot()
        await workspace.write(paths[-2], b"written")
        with clock.timing("save_after_write"):
            files = (await workspace.snapshot()).change.files
        require("the change", sorted(files), paths[-2:])
        with clock.timing("update"):
            await workspace.checkout(Change(commits[1], files))
        require("an updated file", await workspace.read(paths[0]), b"landed")
    for _ in range(repeats):
        await used.pop().remove()
        await make("make_after_another_task")
        used.insert(0, used.pop())
    return clock.figures() | {"disk_mb": size}


def time_git(top: Path, repository: Path, commits: list[str], paths: list[str], repeats: int) -> Figures:
    clock = Clock()
    for number in range(repeats):
        tree = top / f"worktree{number}"
        with clock.timing("worktree_add"):
            git(repository, "worktree", "add", "--detach", str(tree), commits[0])
        size = megabytes(tree, repository / "worktrees" / tree.name)
        # Git reads again any file that is as new as its index. Let it get past that, as it would in use.
        time.sleep(1)
        git(tree, "update-index", "--refresh")
        (tree / paths[-1]).write_bytes(b"edited")
        with clock.timing("status"):
            status = git(tree, "status", "--short")
        require("git's status", status, f" M {paths[-1]}")
        with clock.timing("checkout"):
            git(tree, "checkout", "--detach", commits[1])
    return {name: value for name, value in clock.figures().items() if "cpu" not in name} | {"disk_mb": size}


async def time_commands(top: Path) -> Figures:
    for name in ("workspace", "scratch"):
        (top / name).mkdir()
    clock, command = Clock(), Command(":", top / "workspace", "", top / "scratch", top / "output", timeout=60)
    kinds = ("bubblewrap", "none")
    sandboxes = {kind: open_sandbox(Config(sandbox=kind), top / "checkout", [], [], os.environ) for kind in kinds}
    for _ in range(_COMMANDS):
        with clock.timing("bare"):
            subprocess.run(["bash", "--norc", "-c", ":"], check=True)
        for kind, sandbox in sandboxes.items():
            with clock.timing(kind):
                require("an empty command's exit", await sandbox.run(command), Exit(0))
    return clock.figures()


async def measure(top: Path, shape: tuple[int, ...], repeats: int) -> dict[str, object]:
    (top / "checkout").mkdir()
    files, repository = Workload(shape).files, top / "trunk.git"
    start, paths, journal = make_start(repository, files), sorted(files), Journal(top / "journal.db")
    store = Store(repository, journal)
    try:
        trunk = Trunk(store, journal, start)
        landed = dict.fromkeys(paths[:3], Entry(FILE, store.save(b"landed")))
        trunk.advance(trunk.draft(trunk.head, landed, "agent", "Change three files"), key="change")
        await store.publish()
        commits = [start, trunk.head.oid]
        figures = {"files": len(files), "empty_command": await time_commands(top)}
        for kind in ("overlay", "plain"):
            os.sync()  # Or the last part's writes would slow this one.
            figures[kind] = await time_workspaces(top, store, commits, paths, kind, repeats)
        os.sync()
        return figures | {"git": time_git(top, repository, commits, paths, repeats)}
    finally:
        await store.close()
        await journal.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs="+", default=[20, 20, 25], help="entries at each level of folders")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if min(arguments.repeats, *arguments.shape) < 1 or arguments.shape[-1] < 5:
        parser.error("every number must be positive, and the last of --shape at least 5")
    with tempfile.TemporaryDirectory(prefix="shoal-workspaces-") as folder:
        figures = asyncio.run(measure(Path(folder), tuple(arguments.shape), arguments.repeats))
    print(json.dumps(figures, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
