"""What `tasks program` and `tasks programbench` do and print."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

from shoal.cli.views.terminal import show_result, tell
from shoal.cli.views.wording import columns
from shoal.config.loading.settings import Flags
from shoal.core.errors import UsageError
from shoal.core.folders import shoal_home
from shoal.core.text import counted, listed, one_line
from shoal.lab.cells import plan_cells, study_folder
from shoal.lab.programbench.catalogue import official_tasks, task_id
from shoal.lab.programbench.making import ProgramOptions, make_task
from shoal.lab.programbench.scores import RunScores, TaskScore, read_scores
from shoal.lab.programbench.submission import Submitted, submit_run, submit_study
from shoal.lab.study import read_study
from shoal.stored.home import find_run

_MOST_SHOWN = 20


def share(written: str) -> float:
    text = written.strip()
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 <= value < 1:
        raise UsageError(f"--visible {one_line(written)} is not a share below 1.", "Write it as 0.2 or 20%.")
    return value


def make(options: ProgramOptions, out: Path, as_json: bool) -> None:
    made = asyncio.run(make_task(options, out, os.environ, tell))
    tell(*(f"Left out {name}: {why}" for name, why in list(made.left_out.items())[:_MOST_SHOWN]))
    if len(made.left_out) > _MOST_SHOWN:
        tell(f"Left out {len(made.left_out) - _MOST_SHOWN:,} more, which --json lists.")
    counts = f"{counted(made.hidden, 'hidden case')}, {made.visible:,} visible, {len(made.left_out):,} left out"
    floor = f"A program that always gives the commonest answer would score {made.constant_reward:.2f}."
    show_result([f"Made {made.folder}: {counts}.", f"Docs: {listed(made.docs)}", floor], asdict(made), as_json)


def list_tasks(as_json: bool) -> None:
    tasks = [task.facts() for task in official_tasks().values()]
    rows = [("TASK", "LANGUAGE", "DIFFICULTY", "TESTS")]
    for task in tasks:
        difficulty = "sample" if task["sample"] else task["difficulty"] or "-"
        rows.append((str(task["id"]), str(task["language"]), str(difficulty), f"{task['tests']:,}"))
    show_result(columns(rows), tasks, as_json)


def submit_one_run(name: str | None, task: str, out: Path, as_json: bool) -> None:
    task = task_id(task, official_tasks())
    _show_submitted(submit_run(find_run(shoal_home(os.environ), Path(), name), task, out), as_json)


def submit_whole_study(path: Path, overrides: Mapping[str, object], flags: Flags, out: Path, as_json: bool) -> None:
    tasks, study = official_tasks(), read_study(path, overrides, flags, os.environ)
    cells = plan_cells(study, study_folder(shoal_home(os.environ), study), os.environ)
    _show_submitted(submit_study(cells, tasks, out), as_json)


def _show_submitted(done: Submitted, as_json: bool) -> None:
    tell(*done.warnings)
    if not done.written:
        raise UsageError("No run has delivered anything yet.", "Let the study end, or resume it.")
    show_result(done.written, asdict(done), as_json)


def scores(folder: Path, as_json: bool) -> None:
    runs = read_scores(folder, official_tasks())
    show_result((line for run in runs for line in _run_lines(run)), [asdict(run) for run in runs], as_json)


def _run_lines(run: RunScores) -> Iterator[str]:
    yield f"{one_line(run.folder, 300)}: a mean of {run.mean:.1%} over {counted(len(run.tasks), 'task')}"
    rows = [(task.id, f"{task.score:.1%}", f"{task.passed:,}/{task.tests:,}", _remarks(task)) for task in run.tasks]
    yield from columns([("TASK", "SCORE", "PASSED", "REMARKS"), *rows], "  ")
    if run.not_evaluated:
        yield f"  Not evaluated, and not in that mean: {listed(run.not_evaluated)}"
    if (board := run.leaderboard).attempted:
        yield (
            f"  As the leaderboard counts, over all {board.tasks} tasks: {board.mean:.2%}, "
            f"with {board.resolved} resolved and {board.nearly_resolved} at 95% or more"
        )


def _remarks(task: TaskScore) -> str:
    remarks = (
        task.error,
        not task.known and "not a task of the installed package, so no test is ignored",
        *(f"branch {branch}: {listed(codes)}" for branch, codes in task.branch_errors.items()),
        task.system_errors and counted(task.system_errors, "system error"),
        task.warnings and counted(len(task.warnings), "warning"),
    )
    return "; ".join(str(each) for each in remarks if each)
