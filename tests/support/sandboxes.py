"""A checkout, a workspace and a sandbox over them."""

import asyncio
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.sandbox.base import Command
from shoal.sandbox.factory import open_sandbox
from tests.support.images import IMAGE, engine_variables


def put(path, text="", *, executable=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if executable:
        path.chmod(0o755)
    return path


def program(path, body):
    return put(path, f"#!/bin/sh\n{body}\n", executable=True)


def unique_sleep():
    """A command that no other process on the machine has, and that ends by itself if a test fails."""
    return f"sleep 60.{uuid.uuid4().int % 10**12:012}"


def running(command):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_bytes().split(b"\0")[:-1] == command.encode().split():
                found.append(int(file.parent.name))
    return found


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)


class Bench:
    def __init__(self, top, kind):
        self.top, self.kind = top, kind
        self.checkout = top / "my code" / "repo"
        self.state = top / "state"
        self.workspace = self.state / "workspace"
        self.scratch = self.state / "scratch"
        self.output = self.state / "output"
        self.home = Path(os.environ["HOME"])
        self.environ = dict(os.environ)
        self.sandbox = None
        for folder in (self.checkout, self.workspace, self.scratch):
            folder.mkdir(parents=True)

    @property
    def root(self):
        """Where a command finds its workspace."""
        return self.checkout if self.kind != "none" else self.workspace

    def on_path(self, *folders):
        self.environ["PATH"] = ":".join([*map(str, folders), self.environ["PATH"]])

    def open(self, shared=(), hidden=(), secret_names=(), queue=None, **settings):
        if self.kind == "podman":
            settings = {"image": IMAGE, **settings}
            self.environ |= engine_variables(self.top.parent if self.top.name != "other" else self.top.parents[1])
        config = Config(sandbox=self.kind, **settings)
        hidden = [self.state, *hidden]
        self.sandbox = open_sandbox(
            config, self.checkout, shared, hidden, self.environ, secret_names, queue, self.state
        )
        return self.sandbox

    def start(self, script, *, subfolder="", timeout=60, output=None, **more):
        command = Command(script, self.workspace, subfolder, self.scratch, output or self.output, timeout, **more)
        return (self.sandbox or self.open()).run(command)

    def run(self, script, **more):
        return asyncio.run(self.start(script, **more)), self.output.read_text()

    def says(self, script, **more):
        """The output of a script that must succeed."""
        ended, output = self.run(script, **more)
        assert (ended.code, ended.killed) == (0, ""), output
        return output.strip()

    def reads(self, *paths):
        """What a command gets from reading each file, with nothing for those that it cannot read."""
        return self.says("".join(f"cat '{path}' 2>/dev/null; " for path in paths) + "true")
