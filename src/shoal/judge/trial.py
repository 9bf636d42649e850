"""One run of the user's check or score command, on a fresh copy."""

import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from shoal.core.config import CheckConfig
from shoal.core.errors import RunError, ToolError
from shoal.core.protocols import CommandResult, Workspace, Workspaces
from shoal.core.text import one_line
from shoal.core.work import Change
from shoal.judge.junit import Results, read_report
from shoal.judge.scores import read_score
from shoal.workspace.command import NOT_STARTED

_OUTPUT = 16_000
_OWN_REPORT = re.compile(r"""--junit-?xml[= ]("[^"]*"|'[^']*'|[^\s;&|)]+)""")
_COMMIT = "{ git add -A && git commit -qm candidate; } >/dev/null 2>&1\n"


@dataclass(frozen=True)
class Trial:
    code: int
    output: str
    problem: str = ""
    """Why the command's own result is missing or unusable."""
    results: Results | None = None
    score: float | None = None


def promises_report(command: str) -> bool:
    return "{junit}" in command or re.search(r"(?<![\w.-])py\.?test(?![\w./-])", command) is not None


class Trials:
    def __init__(self, check: CheckConfig, workspaces: Workspaces) -> None:
        self._check = check
        self._workspaces = workspaces

    async def check(self, change: Change) -> Trial:
        command = self._check.command or ""
        if "{junit}" not in command:
            command = _OWN_REPORT.sub("--junitxml={junit}", command)
        async with self._copy(change) as copy:
            if failed := _failed_setup(copy):
                return failed
            report = f"{copy.scratch}/shoal-report.xml"
            # Through the environment, so that it also reaches a pytest behind make, tox or a script.
            env = {"PYTEST_ADDOPTS": f"--junitxml={shlex.quote(report)} --continue-on-collection-errors"}
            script = _COMMIT + re.sub(r"""(["']?)\{junit\}\1""", lambda _: shlex.quote(report), command)
            ended = await copy.run(script, self._check.timeout, _OUTPUT, env)
            results = None
            with suppress(ToolError):
                results = read_report(await copy.read(report))
        return Trial(ended.code, ended.output, _killed("check", ended), results)

    async def score(self, change: Change, repeat: int) -> Trial:
        async with self._copy(change) as copy:
            if failed := _failed_setup(copy):
                return failed
            # The score is the last line of stdout, so stderr is held back and shown before it.
            held = shlex.quote(f"{copy.scratch}/shoal-score.txt")
            script = f"{_COMMIT}(\n{self._check.score}\n) >{held}; code=$?; echo; cat {held}; exit $code"
            ended = await copy.run(script, self._check.timeout, _OUTPUT, {"SHOAL_SEED": str(repeat)})
            printed = b""
            with suppress(ToolError):
                printed = await copy.read(f"{copy.scratch}/shoal-score.txt")
        if ended.killed or ended.code:
            problem = _killed("score command", ended) or f"the score command exits with {ended.code}"
            return Trial(ended.code, ended.output, problem)
        score = read_score(printed.decode(errors="replace"))
        problem = "the score command's last line is not a finite number" if score is None else ""
        return Trial(0, ended.output, problem, score=score)

    @asynccontextmanager
    async def _copy(self, change: Change) -> AsyncIterator[Workspace]:
        copy = await self._workspaces.open("", change)
        try:
            yield copy
        finally:
            await copy.remove()


def _failed_setup(copy: Workspace) -> Trial | None:
    if copy.setup and (copy.setup.code or copy.setup.killed):
        return Trial(
            copy.setup.code or 1, copy.setup.output, _killed("setup command", copy.setup) or "the setup command fails"
        )
    return None


def _killed(what: str, ended: CommandResult) -> str:
    if ended.killed == NOT_STARTED:  # That says nothing about the code, so it must not become a verdict.
        raise RunError(f"The {what} {NOT_STARTED}: {one_line(ended.output, 300)}", "See `shoal doctor`, then resume.")
    return f"the {what} {ended.killed}" if ended.killed else ""
