"""Real agent programs in runs against the loopback server. `make test-programs` installs them.

run = project.commit({"a": "1"}).run(**played(worker="codex"), worker=acts(shell("echo 2 >b")))
"""

import os
import sys
from pathlib import Path

import pytest

from shoal.journal import events
from tests.support.project import ROLES
from tests.support.server import call, say

INSTALLED = Path(sys.executable).parent.parent / "programs"
BINARIES = {"claude": "claude", "codex": "codex", "gemini-cli": "gemini", "opencode": "opencode"}
APIS = {"claude": "anthropic", "codex": "responses", "gemini-cli": "gemini", "opencode": "chat"}
DONE = say("Done.")
_SHELLS = {"Bash": "command", "exec_command": "cmd", "run_shell_command": "command", "bash": "command"}


def installed(name):
    """The program's path. Without it the test is skipped, or fails if $PYTEST_PROGRAMS names it."""
    binary = BINARIES[name]
    for folder in (name, binary):
        if (path := INSTALLED / folder / "node_modules/.bin" / binary).exists():
            return str(path)
    assert name not in os.environ.get("PYTEST_PROGRAMS", "").split(), f"{name} is not installed in {INSTALLED}"
    pytest.skip(f"{name} is not installed: run make test-programs")


def played(login=False, **players):
    """The settings by which each of these roles is played by the program named, on the model named after the role."""
    return {
        "roles": {role: f"{players[role]}:{role}" if role in players else role for role in ROLES},
        "programs": {name: {"command": [installed(name)], "login": login} for name in players.values()},
        "api": {role: APIS[name] for role, name in players.items()},
    }


def shell(command):
    """A step that runs a command with the shell tool of whoever asks."""

    def step(turn):
        name, key = next((turn.tool(name), key) for name, key in _SHELLS.items() if turn.tool(name))
        wants_reason = turn.outside and name == "bash"
        return call(name, **{key: command}, **({"description": "Run it"} if wants_reason else {}))

    return step


def team(name, /, **arguments):
    """A step that calls one of Shoal's tools."""

    def step(turn):
        assert turn.tool(name), f"{name} is not among {turn.tools}"
        return call(turn.tool(name), **arguments)

    return step


def acts(*answers, cache_read=0):
    """Like `steps`, for a program: it ends with words, and a request with no tools, as for a title, is no step."""

    def script(turn):
        if not turn.tools:
            return say("A title")
        answer = answers[turn.step] if turn.step < len(answers) else DONE
        return (answer(turn) if callable(answer) else answer).with_(cache_read=cache_read)

    return script


def charged(run):
    """The input, output and cached tokens in the run's ledger."""
    used = [event.usage for event in run.events(events.Settled) if event.usage]
    return tuple(sum(getattr(usage, kind) for usage in used) for kind in ("input", "output", "cache_read"))


def served(server):
    return server.input_tokens, server.output_tokens, server.cached_tokens
