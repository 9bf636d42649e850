"""Judging the starting commit, so that a broken set-up shows before anything is spent."""

import asyncio
import os

from shoal.coherence.setup import remarks
from shoal.core.errors import UsageError
from shoal.core.text import counted, listed, one_line
from shoal.core.verdict import Verdict
from shoal.core.work import SUBMODULE, Change
from shoal.journal.events import HeadJudged, Noted, OutputsKept
from shoal.judge.judge import head_judged
from shoal.judge.trial import promises_report, ran_a_reporter
from shoal.judge.warm import require_untracked_builds
from shoal.project.dependencies.missing import how_to_install
from shoal.project.files import ProjectFiles
from shoal.project.obstacles import find_obstacle, lacks_runner
from shoal.run.engine import Engine
from shoal.run.filters import examine_filters, require_committed_filters
from shoal.run.left_out import require_nothing_left_out
from shoal.run.service_trial import require_services
from shoal.run.space import require_space
from shoal.workspace.local import build_folders


async def preflight(engine: Engine) -> None:
    require_untracked_builds(
        build_folders(engine.plan.config, engine.created.subfolder, engine.shared), engine.start.tree
    )
    on_filters = await asyncio.to_thread(examine_filters, engine.store.conversion, engine.start.tree)
    await require_services(engine)
    for note in await engine.preparation.try_builds(engine.copies, engine.start.oid):
        engine.journal.add(Noted(text=note))
    if engine.journal.last(HeadJudged) or engine.board.tasks:
        return
    if not engine.abroad:
        _require_space(engine)
    if not engine.created.continues:
        require_committed_filters(engine.store.conversion, engine.repo)
    _describe_setup(engine)
    for note in (*on_filters, *remarks(engine.commons, engine.repo)):
        engine.journal.add(Noted(text=note, lasting=True))
    if engine.oracle:
        await engine.oracle.require_sound()
    if engine.held_out:
        await _fill_cache(engine)
        await engine.held_out.score(engine.start.oid, engine.start.tree)
    if not engine.judge:
        if engine.preparation.config.setup:
            await _require_setup(engine)
        return
    engine.journal.add(Noted(text="Checking the starting commit."))
    if fault := await engine.judge.drop_harmful_instrumentation():
        text = f"Asking the check for results by test changes its outcome ({fault}), so it runs just as you gave it."
        engine.journal.add(Noted(text=text, lasting=True))
    baseline = await engine.judge.baseline()
    await _require_runnable(engine, baseline)
    _examine_products(engine, baseline)
    if fault := await engine.judge.fault_when_warm():
        raise UsageError(
            f"The check does worse where {listed(engine.plan.config.builds.folders)} is left from an earlier build: "
            f"{_ending(fault)}",
            "Make it and setup safe to repeat, as with `mkdir -p`, or take that folder out of builds.folders.",
        )
    if engine.research and baseline.green and not engine.plan.config.check.score:
        raise UsageError(
            "The check passes already and there is no score, so no candidate could do better than the start.",
            "Give --score, or a check that fails until the goal is met.",
        )
    if causes := sorted({baseline.failing[module].partition(": ")[2] for module in baseline.unloaded}):
        text = f"{counted(len(baseline.unloaded), 'test module')} cannot be loaded yet: {listed(causes, 3)}"
        engine.journal.add(Noted(text=text))
    command = engine.plan.config.check.command
    if command and not ran_a_reporter(baseline) and (baseline.check_passed or not promises_report(command)):
        text = (
            "The check gives only an exit code, so the gate refuses only a change that turns it from green to red. "
            "Have it write a JUnit report to {junit} for results by test."
        )
        engine.journal.add(Noted(text=text, lasting=True))
    await engine.journal.commit(head_judged(engine.start.oid, baseline))


def _require_space(engine: Engine) -> None:
    plan = engine.plan
    agents = min(plan.agents, plan.total_agents)
    # The judge runs at most one check for every two cores, and one for each agent that waits for it.
    others = min(agents, max(1, (os.cpu_count() or 1) // 2)) if engine.judge else 0
    if plan.config.workspaces == "overlay" or getattr(plan.options, "shared_workspace", False):
        agents, others = 0, others + 2
    require_space(engine.folder.path, engine.store.path, engine.start.oid, agents, others)


def _describe_setup(engine: Engine) -> None:
    notes, protection = [], engine.protection
    if engine.plan.config.sandbox == "none":
        notes.append("There is no sandbox: agents' commands can read and write whatever you can.")
    if protection.files:
        notes.append(f"{counted(len(protection.files), 'file')} protected: {listed(sorted(protection.files), 4)}.")
    if protection.unmatched:
        notes.append(f"No file of the starting commit matches {listed(protection.unmatched)}, so it protects nothing.")
    if engine.shared:
        notes.append(f"Shared from your checkout, with writes kept private: {listed(engine.shared)}.")
    submodules = [path for path, entry in engine.start.tree.walk() if entry.mode == SUBMODULE]
    if empty := [path for path in submodules if path not in engine.shared]:
        notes.append(f"Submodules that are not checked out stay empty: {listed(empty)}. See `git submodule update`.")
    for note in notes:
        engine.journal.add(Noted(text=note))


async def _fill_cache(engine: Engine) -> None:
    """Held-out checks are offline, and have only the packages that the judge has fetched."""
    config = engine.plan.config
    if config.downloads:
        if engine.judge:
            engine.journal.add(Noted(text="Fetching the packages that the held-out checks will need."))
            await _require_runnable(engine, await engine.judge.baseline())
        elif config.setup or config.allow_installs:
            await _require_setup(engine)


async def _require_setup(engine: Engine) -> None:
    workspace = await engine.copies.open("", Change(engine.start.oid, {}))
    await workspace.remove()
    if workspace.setup and workspace.setup.code:
        raise _setup_error(workspace.setup.killed or workspace.setup.output)


def _setup_error(output: str) -> UsageError:
    return UsageError(
        f"The setup command fails on the starting commit: {_ending(output)}",
        "It runs in the sandbox, which reaches only your package registries with --allow-installs, and the hosts in "
        "allow_hosts, unless you set network = true.",
    )


async def _require_runnable(engine: Engine, baseline: Verdict) -> None:
    """A check that is red is a job. One that lacks something which no edit can supply is not."""
    if baseline.problem.startswith("the setup command"):
        raise _setup_error(baseline.output or baseline.problem)
    await require_nothing_left_out(engine, baseline)
    config = engine.plan.config
    if (baseline.green and not baseline.skip_reasons) or config.check.may_be_missing:
        return
    files = ProjectFiles.of_run(engine.repo, engine.created.subfolder, config, engine.created.head)
    if lacks_runner(baseline):
        raise UsageError(
            f"The {'score' if baseline.check_passed else 'check'} command cannot be run: {_ending(baseline.output)}",
            "Install it, or activate the environment that has it, so that it is on PATH. If it is a dependency of the "
            f"project, run {how_to_install(config.check.command or '', files)}. "
            "If the agents are meant to create it, add --set check.may_be_missing=true.",
        )
    if obstacle := find_obstacle(config, baseline, files, engine.environ):
        raise obstacle


def _examine_products(engine: Engine, baseline: Verdict) -> None:
    """Otherwise these would show only once the run is over."""
    if baseline.problem.startswith("the artifact cannot be scored") and "is larger than" in baseline.problem:
        raise UsageError(
            f"On the starting commit, {baseline.problem}.",
            "Raise limits.file_size, as in --set limits.file_size=2GiB. Shoal holds an artifact in memory.",
        )
    paths, subfolder = engine.plan.config.outputs.paths, engine.created.subfolder
    if paths and (baseline.green or subfolder) and not engine.journal.last(OutputsKept):
        where = f" They start at the repository's root, not at {subfolder}." if subfolder else ""
        engine.journal.add(Noted(text=f"On the starting commit, no file matches outputs.paths.{where}"))


def _ending(output: str) -> str:
    return one_line(" ".join(output.strip().splitlines()[-3:]), 400) or "it printed nothing."
