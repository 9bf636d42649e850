import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shoal.core.errors import ToolError
from shoal.core.protocols import CommandResult
from shoal.core.text import listed, one_line
from shoal.git.tree import Tree
from shoal.sandbox.process.jobs import Job, Jobs
from shoal.sandbox.process.runner import script_bytes
from shoal.workspace.output import read_output, take_output

MOST_RUNNING = 8
_FIRST_SECONDS = 1.0
"""A command that fails at once is reported by the call that started it."""
_LAST_OUTPUT = 1000


class BackgroundCommands:
    """One task's background commands, and the commands that run beside them. See docs/guides/environment.md."""

    def __init__(self, open_jobs: Callable[[], Jobs], new_log: Callable[[], tuple[Path, str]], files: Tree) -> None:
        self.files_before = files
        """The workspace when the first of those that are running started, with what has landed since."""
        self._open_jobs, self._new_log = open_jobs, new_log
        self._jobs: Jobs | None = None
        self._untold: dict[Job, tuple[str, str]] = {}
        """The name and the log of each whose end the agent has yet to hear of."""

    @property
    def is_running(self) -> bool:
        return bool(self._jobs and self._jobs.is_open)

    @property
    def has_failed_unnoticed(self) -> bool:
        return any(job.exit and job.exit.code for job in self._untold)

    async def run(self, script: str, timeout: float, limit: int) -> CommandResult:
        """Run a command beside the background commands."""
        job, seen = self._start(script, timeout, has_input=False)
        return await self._outcome(job, seen, limit, None)

    async def start(self, script: str, name: str, timeout: float, limit: int) -> CommandResult:
        running = [f"{job.pid} (`{name}`)" for job, (name, _) in self._untold.items() if not job.exit]
        if len(running) >= MOST_RUNNING:
            raise ToolError(f"At most {MOST_RUNNING} commands run in the background. Kill one of {listed(running)}.")
        job, seen = self._start(script, timeout, has_input=True)
        ended = await self._outcome(job, seen, limit - min(limit // 2, 500), _FIRST_SECONDS)
        if job.exit:
            return ended
        self._untold[job] = one_line(name, 60), seen
        how = f"Its output goes to {seen}. To feed it: echo TEXT > {job.input}. To end it: kill {job.pid}"
        return CommandResult(0, f"{ended.output.rstrip()}\n[It runs in the background. {how}]".lstrip())

    async def news(self, limit: int) -> str:
        """What the agent is told of the commands that have ended since the last time."""
        await self.settle()
        over, told = [(job, job.exit) for job in self._untold if job.exit], []
        for job, ended in over:
            name, seen = self._untold.pop(job)
            output = read_output(job.log, min(_LAST_OUTPUT, limit // len(over)), seen).strip()
            how = ended.killed or f"exited with {ended.code}"
            told.append(f"\n[Background command {job.pid} (`{name}`) {how}." + (output and f" Its output:\n{output}\n"))
        return "".join(f"{each}]" for each in told)

    async def end(self, why: str) -> None:
        if jobs := self._jobs:
            await jobs.close(f"was ended, because {why}")

    async def settle(self) -> None:
        """Wait for a sandbox that is closing: it still has the ports, and its shared writes are not kept yet."""
        if self._jobs and not self._jobs.is_open:
            await self._jobs.close()

    def _start(self, script: str, timeout: float, has_input: bool) -> tuple[Job, str]:
        data, (log, seen) = script_bytes(script), self._new_log()
        if not self._jobs or not self._jobs.is_open:
            self._jobs = self._open_jobs()
        return self._jobs.start(data, log, timeout, has_input), seen

    async def _outcome(self, job: Job, seen: str, limit: int, seconds: float | None) -> CommandResult:
        try:
            await job.has_started.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(job.is_over.wait(), seconds)
        except asyncio.CancelledError:
            await self.end("a command beside it was interrupted")
            raise
        if not job.exit:
            return CommandResult(0, read_output(job.log, limit, seen))
        await self.settle()
        return CommandResult(job.exit.code, take_output(job.log, limit, seen), job.exit.killed)
