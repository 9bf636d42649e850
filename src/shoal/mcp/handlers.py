import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from shoal.api.launch import Launcher
from shoal.config.loading.settings import Flags
from shoal.config.schema.run import DEFAULT_BUDGET
from shoal.core.errors import UsageError
from shoal.core.folders import shoal_home
from shoal.core.text import listed, one_line
from shoal.git.checkout import locate
from shoal.journal.folds.progress import COMPLETE
from shoal.journal.reader import JournalReader
from shoal.mcp import requests, views
from shoal.mcp.allowance import SharedBudget, charged
from shoal.mcp.command import ShoalProcess
from shoal.mcp.permission import permitted_plan, refuse_private_files, refuse_team_file, users_config
from shoal.mcp.views import Answer
from shoal.project.completion import complete_config
from shoal.run.control.requests import the_one_going
from shoal.run.plan import Plan
from shoal.stored.home import RunFolder, list_runs, run_named, runs_of
from shoal.stored.review.report import review_of
from shoal.stored.stored_run import StoredRun, read_progress

_LONGEST_WAIT = 45
"""The seconds that a tool waits. Clients often give up on a call after a minute."""
_POLL_SECONDS = 0.25
_MOST_RUNS = 30


class ToolHandlers:
    """What each MCP tool does, for the runs of one repository."""

    def __init__(self, repo: Path, config: Path | None, budget: object, environ: Mapping[str, str]) -> None:
        self._repo, self._file, self._environ = repo.absolute(), config and config.absolute(), environ
        self._home, (self._root, self._subfolder) = shoal_home(environ), locate(repo)
        # Read once, so that what is permitted cannot change under a running server.
        self._users = users_config(self._file, budget, environ)
        self.total = DEFAULT_BUDGET if self._users.budget is None else self._users.budget
        self._allowance = SharedBudget(runs_of(self._home, self._root))
        self._launched: list[ShoalProcess] = []

    async def start(self, request: requests.Start) -> Answer:
        refuse_team_file(request.team or "")
        refuse_private_files(self._root, self._subfolder, request.include)
        given = {"team": request.team, "agents": request.agents, "time": request.time, "budget": request.budget}
        judging = {"check.command": "" if request.no_check else request.check, "check.score": request.score}
        flags = Flags(given | judging | {"goal": request.goal}, config_file=self._file)
        # The allowance bounds the run whatever the repository asks for.
        config = Launcher(self._environ).start(self._repo, flags, default_budget=math.inf).config
        config = complete_config(config, self._root, self._subfolder, self._environ).config  # A team may need a check.
        is_counted = _costs_money(permitted_plan(config, self._users, self._environ))
        with self._allowance.locked() as account, ExitStack() as closing:
            cap, stdout = self._uncounted(request.budget), None
            if is_counted:
                cap = account.offer(self.total, request.budget, config.budget)
                stdout = closing.enter_context(self._allowance.grant(account, cap))
            words = _flags(**given | {"budget": cap}, check=request.check, score=request.score, config=self._file)
            words += [f"--include={path}" for path in request.include]
            words += [f"--protect={glob}" for glob in request.protect] + ["--minimize"] * request.minimize
            words += ["--no-check"] * request.no_check
            command = self._command(["run", "--detach"], words, [request.goal], stdout)
        return await self._follow(command)

    async def resume(self, request: requests.Resume) -> Answer:
        run = self._find(request)
        # Taking the lock settles the run's last session, before another can add to its cost.
        with self._allowance.locked() as account, ExitStack() as closing:
            progress = read_progress(run)
            if progress.status == "running" or any(grant.run == run.name for grant in account.grants):
                raise UsageError(f"Run {run.name} is already running.", "Follow it with wait_for_news.")
            if progress.session is None or progress.status in COMPLETE:
                raise UsageError(
                    f"Run {run.name} has nothing to resume: its status is {progress.status}.", "Start a new run."
                )
            config = Launcher(self._environ).resume(run, Flags({"time": request.time})).config
            before, cap, stdout = charged(progress), self._uncounted(request.budget), None
            if _costs_money(permitted_plan(config, self._users, self._environ)):
                if request.budget is not None and request.budget <= before:
                    raise UsageError(
                        f"The run has spent ${before:g}, and budget is its new total.", "Give a larger one."
                    )
                usual = None if progress.budget is None else max(0.0, progress.budget - before)
                dollars = account.offer(self.total, request.budget and round(request.budget - before, 8), usual)
                cap = round(before + dollars, 8)
                stdout = closing.enter_context(self._allowance.grant(account, dollars, before, run.name))
            command = self._command(["resume", "--detach"], _flags(budget=cap, time=request.time), [run.name], stdout)
        return await self._follow(command)

    async def runs(self, request: requests.Nothing) -> Answer:
        runs, money = list_runs(self._home, self._repo)[::-1], self._money()
        rows, goals = await asyncio.to_thread(_rows, runs[:_MOST_RUNS])
        starting = sum(not command.has_ended() for command in self._launched)
        refusals = [command.error for command in self._launched if command.error][-3:]
        return {
            "runs": rows,
            "older_runs": len(runs) - len(rows),
            "starting": starting,
            **money,
            **views.untrusted({"goals": goals, "latest_failed_starts": refusals}),
        }

    async def status(self, request: requests.AboutRun) -> Answer:
        return views.status(await asyncio.to_thread(read_progress, self._find(request)))

    async def wait(self, request: requests.Wait) -> Answer:
        run, deadline = self._find(request), time.monotonic() + request.timeout
        while True:
            with StoredRun(run) as stored:
                news = views.news(stored, request.cursor)
            if news["cursor"] != request.cursor or not stored.is_running or time.monotonic() >= deadline:
                return views.facts(await asyncio.to_thread(read_progress, run)) | news
            await asyncio.sleep(_POLL_SECONDS)

    async def review(self, request: requests.Review) -> Answer:
        task = (request.task or "").strip() or None
        return views.review(await asyncio.to_thread(review_of, self._find(request), task is not None, task))

    async def send(self, request: requests.Message) -> Answer:
        run, agent = self._find(request, to_steer=True), request.to.strip()
        progress = read_progress(run)
        if agent and agent not in progress.agents:
            known = one_line(listed(progress.agents, 30), 1000) or "not started yet"
            raise UsageError(f'Run {run.name} has no agent "{one_line(agent, 60)}".', f"Its agents are {known}.")
        if progress.status != "running" and not progress.resumable:
            raise UsageError(
                f"Run {run.name} has ended ({progress.status}), so nobody would read it.", "Start another."
            )
        with JournalReader(run.journal) as reader:
            reader.steer("say", agent, request.text)
        return {"run": run.name, "read": "between steps" if progress.status == "running" else "on resume"}

    async def stop(self, request: requests.Steer) -> Answer:
        run, deadline = self._find(request, to_steer=True), time.monotonic() + _LONGEST_WAIT
        if run.is_running():
            with JournalReader(run.journal) as reader:
                reader.steer("stop")
        while run.is_running() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return views.status(read_progress(run)) | self._money()

    async def search(self, request: requests.Search) -> Answer:
        return await self._memory("search", _flags(kind=request.kind, most=request.most), [request.query])

    async def show(self, request: requests.Show) -> Answer:
        return await self._memory("show", [], [request.record])

    async def analyze(self, request: requests.Analyze) -> Answer:
        return await self._memory("analyze", _flags(evaluator=request.evaluator), [])

    async def _memory(self, verb: str, flags: list[str], values: list[str]) -> Answer:
        found = await self._command(["memory", verb], flags, values).result(_LONGEST_WAIT)
        if found is None:
            raise UsageError("The memory is still being indexed.", "Ask again in a minute.")
        return views.untrusted(found)

    async def _follow(self, command: ShoalProcess) -> Answer:
        self._launched.append(command)
        if (answer := await command.result(_LONGEST_WAIT)) is None:
            advice = "Its setup or first check is still at work. Do not start it again: list_runs shows how it goes."
            return {"status": "starting", "note": advice} | self._money()
        return views.status(read_progress(run_named(self._home, self._root, answer["run"]))) | self._money()

    def _command(
        self, verb: Sequence[str], flags: Sequence[str], values: Sequence[str], stdout: BinaryIO | None = None
    ) -> ShoalProcess:
        return ShoalProcess(verb, [f"--repo={self._repo}", *flags], values, self._environ, stdout)

    def _uncounted(self, asked: float | None) -> float | None:
        """The cap of a run that takes nothing from the allowance, as under a login."""
        return asked if asked is None or self._users.budget is None else min(asked, self._users.budget)

    def _money(self) -> Answer:
        return {"server_budget_usd": self.total, "server_budget_left_usd": self._allowance.read().left(self.total)}

    def _find(self, request: requests.AboutRun, to_steer: bool = False) -> RunFolder:
        """The run that is meant. Unlike the command line, this never reaches a run of another repository."""
        wanted = request.run.strip().lower().removeprefix("shoal/")
        matches = [run for run in list_runs(self._home, self._repo) if run.name.startswith(wanted)]
        if not matches:
            missing = f'no run "{one_line(wanted, 60)}"' if wanted else "no runs"
            raise UsageError(f"This repository has {missing}.", "list_runs lists them, and start_run starts one.")
        if wanted and len(matches) > 1:
            raise UsageError(f"{wanted} could be any of {listed(run.name for run in matches)}.", "Give more of the id.")
        going = the_one_going(matches, "Name one as `run`; list_runs has their goals.") if to_steer else None
        return going or matches[-1]


def _costs_money(plan: Plan) -> bool:
    return any(model.paid for model in plan.models.values())


def _flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _rows(runs: Sequence[RunFolder]) -> tuple[list[Answer], dict[str, str]]:
    rows, goals = [], {}
    for run in runs:
        try:
            progress = read_progress(run)
        except UsageError:
            rows.append({"run": run.name, "status": "unreadable"})
            continue
        facts = views.facts(progress)
        rows.append({key: facts[key] for key in ("run", "status", "team", "branch", "cost_usd", "budget_usd")})
        goals[run.name] = one_line(progress.goal, 200)
    return rows, goals
