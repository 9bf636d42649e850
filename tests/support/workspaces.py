"""Workspaces of either kind over a trunk."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from shoal.config.schema.run import Config
from shoal.core.work import FILE, Change, Entry
from shoal.sandbox.factory import open_sandbox
from shoal.workspace.local import LocalWorkspaces
from tests.support.trunks import bench_in


def allow_overlays(monkeypatch):
    """Put the bubblewrap that .ci/run installs on PATH, or skip the test if none has the option."""
    monkeypatch.setenv("PATH", f"{Path(sys.prefix, 'bubblewrap/bin')}:{os.environ['PATH']}")
    if b"--overlay" not in subprocess.run(["bwrap", "--help"], capture_output=True, check=True).stdout:
        pytest.skip("this bubblewrap has no --overlay; .ci/run installs one that has")


class Site:
    def __init__(self, top, bench, shared, settings):
        self.top, self.bench, self.store = top, bench, bench.store
        config = Config(**settings)
        sandbox = open_sandbox(config, top / "repo", shared, [top / "run"], os.environ)
        self.workspaces = LocalWorkspaces(top / "run", self.store, sandbox, config, "", shared)

    def files(self, contents):
        """Each is bytes, a mode with bytes, or None."""
        pairs = {path: (FILE, each) if isinstance(each, bytes) else each for path, each in contents.items()}
        return {path: pair and Entry(pair[0], self.store.save(pair[1])) for path, pair in pairs.items()}

    def land(self, contents):
        return Change(self.bench.land(self.files(contents)).oid, {})

    async def open(self, contents=None, owner="worker-1", **more):
        change = self.land(contents) if contents else Change(self.bench.trunk.head.oid, {})
        return await self.workspaces.open(owner, change, **more)

    async def changes(self, workspace):
        snapshot = await workspace.snapshot()
        assert snapshot.unsaved == {}
        return {path: entry and self.store.read(entry.oid) for path, entry in snapshot.change.files.items()}

    def on_disk(self, pattern="*"):
        return sorted((self.top / "run/work").glob(pattern))


@asynccontextmanager
async def site_in(top, shared=(), **settings):
    for name in ("repo", "run"):
        (top / name).mkdir(parents=True, exist_ok=True)
    async with bench_in(top / "run") as bench:
        yield Site(top, bench, shared, settings)


async def says(workspace, script):
    ended = await workspace.run(script, 60, 10**6)
    assert (ended.code, ended.killed) == (0, ""), ended.output
    return ended.output.strip()
