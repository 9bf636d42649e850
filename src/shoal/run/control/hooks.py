import asyncio
import json
import os
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from subprocess import STDOUT
from tempfile import TemporaryFile

from shoal.core.text import one_line, printable
from shoal.journal.events import Event, Noted, Paused, Stalled, Unpaused
from shoal.journal.folds.progress import Progress
from shoal.journal.reports.status import reason, report
from shoal.models.catalog import key_variables
from shoal.run.plan import Plan
from shoal.stored.home import RunFolder

_LONGEST_VALUE = 4000


class Hooks:
    """The user's commands for when a run pauses or ends. They run on the host, and cannot harm the run."""

    def __init__(self, plan: Plan, environ: Mapping[str, str], run: RunFolder, progress: Progress) -> None:
        """`progress` must take in each event before `hear` does."""
        self._config, self._run, self._progress = plan.config.hooks, run, progress
        names = key_variables(plan.config, plan.models.values())
        keys = {model.key for model in plan.models.values() if model.key}
        self._environ = {name: value for name, value in environ.items() if name not in names and value not in keys}
        self._pauses: set[str] = set()
        self._running: set[asyncio.Task[None]] = set()

    def hear(self, note: Callable[[Noted], None], event: Event) -> None:
        if isinstance(event, Unpaused):
            self._pauses.discard(event.key)
        elif isinstance(event, Paused) and event.key not in self._pauses:
            self._pauses.add(event.key)
            self._start_on_pause(self._facts("paused", event.until), note)
        elif isinstance(event, Stalled):
            self._start_on_pause(self._facts("stalled"), note)

    async def settled(self) -> None:
        await asyncio.gather(*self._running)

    async def on_end(self, note: Callable[[Noted], None]) -> None:
        if self._config.on_end:
            await self._call("on_end", self._config.on_end, self._facts("ended"), note)

    def _start_on_pause(self, facts: dict[str, str], note: Callable[[Noted], None]) -> None:
        if self._config.on_pause:
            task = asyncio.create_task(self._call("on_pause", self._config.on_pause, facts, note))
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    def _facts(self, what: str, until: float | None = None) -> dict[str, str]:
        progress, ending, usd = self._progress, self._progress.ending, self._progress.spend.total.usd
        facts = {
            "SHOAL_EVENT": what,
            "SHOAL_RUN": self._run.name,
            "SHOAL_STATUS": progress.status,
            "SHOAL_REASON": reason(progress),
            "SHOAL_BRANCH": ending and ending.branch,
            "SHOAL_COST_USD": None if usd is None else f"{usd:.4f}",
            "SHOAL_UNTIL": until and f"{until:.0f}",
        }
        return {name: printable(one_line(str(value or ""), _LONGEST_VALUE)) for name, value in facts.items()}

    async def _call(self, name: str, command: str, facts: dict[str, str], note: Callable[[Noted], None]) -> None:
        try:
            code = await self._execute(command, facts)
        except TimeoutError:
            problem = f"was ended after {self._config.timeout:g} s (hooks.timeout)"
        except (OSError, ValueError) as error:
            problem = f"could not be started: {error}"
        else:
            problem = f"failed with exit code {code}" if code else ""
        if problem:
            note(Noted(text=f"The {name} hook {problem}. See {self._run.hook_log}.", lasting=True))

    async def _execute(self, command: str, facts: dict[str, str]) -> int:
        # Files and not pipes, so that neither a hook that reads nothing nor a child that it leaves can block Shoal.
        with TemporaryFile() as given, self._run.hook_log.open("ab") as log:
            given.write(json.dumps(report(self._progress)).encode() + b"\n")
            given.seek(0)
            process = await asyncio.create_subprocess_shell(
                command,
                stdin=given,
                stdout=log,
                stderr=STDOUT,
                cwd=self._progress.repo,
                env=self._environ | facts,
                start_new_session=True,
            )
        try:
            async with asyncio.timeout(self._config.timeout):
                return await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
