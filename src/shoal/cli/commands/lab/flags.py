"""The commands `compare` and `tasks`, and their flags."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shoal.cli.flags import Assignments, Json, Models, Ray
from shoal.core.errors import UsageError

task_commands = typer.Typer(no_args_is_help=True, help="Make tasks for studies.")
programbench_commands = typer.Typer(
    no_args_is_help=True, help="Official ProgramBench: its tasks, submissions and scores."
)
task_commands.add_typer(programbench_commands, name="programbench")


def compare(
    study: Annotated[str | None, Argument(metavar="STUDY", help="A study's file, or a ready study's name.")] = None,
    tasks: Annotated[list[str] | None, Option(metavar="DIR", help="These tasks instead. Repeatable.")] = None,
    model: Models = None,
    assignments: Assignments = None,
    budget: Annotated[str | None, Option(metavar="USD", help="The most that the whole study may spend.")] = None,
    repeats: Annotated[str | None, Option(metavar="N", help="Runs of each arm on each task.")] = None,
    parallel: Annotated[str | None, Option(metavar="N", help="Runs at once.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write the report, CSV and JSON.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and the most that it can cost.")] = False,
    report: Annotated[bool, Option("--report", help="Run nothing, and report on what has run.")] = False,
    list_ready: Annotated[bool, Option("--list", help="List the ready studies.")] = False,
    show: Annotated[bool, Option("--show", help="Print the study's file, to copy and edit.")] = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Run a study: which team gives most for the money? The same command resumes it."""
    from shoal.cli.commands.lab.compare import list_studies, run_study, show_study
    from shoal.config.loading.settings import Flags

    if dry_run + report + list_ready + show > 1:
        raise UsageError("Give only one of --dry-run, --report, --list and --show.")
    if list_ready:
        return list_studies(as_json)
    if study is None:
        raise UsageError("There is no study.", "Name its file, or one of those that `shoal compare --list` shows.")
    if show:
        return show_study(study)
    overrides = {"tasks": tasks, "budget": budget, "repeats": repeats, "parallel": parallel}
    flags = Flags(models=model or (), assignments=assignments or ())
    mode = "dry" if dry_run else "report" if report else "run"
    raise typer.Exit(run_study(study, overrides, flags, out, mode, as_json, ray))


@task_commands.command()
def program(
    name: Annotated[str, Argument(metavar="PROGRAM", help="A name on PATH, or a path.")],
    out: Annotated[Path, Option(metavar="DIR", help="The task's folder, new or empty.")],
    cases: Annotated[list[Path], Option(metavar="PATH", help="A file of cases, or a folder of them. Repeatable.")],
    docs: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Docs to give instead of --help and the man page. Repeatable.")
    ] = None,
    visible: Annotated[str, Option(metavar="SHARE", help="The share of cases that agents see: 0.2 or 20%.")] = "0",
    seed: Annotated[int, Option(metavar="N", help="Chooses the visible cases.")] = 0,
    normalise: Annotated[list[str] | None, Option(metavar="NAME", help="A normaliser for all. Repeatable.")] = None,
    timeout: Annotated[str | None, Option(metavar="TIME", help="For one case. 10 seconds by default.")] = None,
    as_json: Json = False,
) -> None:
    """Make a task: rebuild an installed program from its docs, scored on hidden cases."""
    from shoal.cli.commands.lab import programbench
    from shoal.lab.programbench.making import ProgramOptions

    options = ProgramOptions(name, cases, docs or (), programbench.share(visible), seed, normalise or (), timeout)
    programbench.make(options, out, as_json)


@programbench_commands.command("list")
def list_tasks(as_json: Json = False) -> None:
    """List the tasks of the installed programbench package."""
    from shoal.cli.commands.lab import programbench

    programbench.list_tasks(as_json)


@programbench_commands.command()
def submit(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")],
    source: Annotated[str | None, Argument(metavar="[RUN|STUDY.toml]", help="By default, the latest run.")] = None,
    task: Annotated[str | None, Option(metavar="ID", help="For a run: the task that it answers.")] = None,
    tasks: Annotated[list[str] | None, Option(metavar="DIR", help="For a study: as given to compare.")] = None,
    repeats: Annotated[str | None, Option(metavar="N", help="For a study: as given to compare.")] = None,
    model: Models = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Write what a run or a study delivered as submissions for `programbench eval`."""
    from shoal.cli.commands.lab import programbench
    from shoal.config.loading.settings import Flags

    if source and source.lower().endswith(".toml"):
        if task:
            raise UsageError("--task is for one run.", "In a study, each task's folder is named by its id.")
        flags = Flags(models=model or (), assignments=assignments or ())
        programbench.submit_whole_study(Path(source), {"tasks": tasks, "repeats": repeats}, flags, out, as_json)
    elif tasks or repeats or model or assignments:
        raise UsageError("--tasks, --repeats, --model and --set are for a study.", "For a run, give --task ID.")
    elif not task:
        raise UsageError("Nothing says which task the run answers.", "Give its id with --task.")
    else:
        programbench.submit_one_run(source, task, out, as_json)


@programbench_commands.command()
def scores(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that was evaluated, or a folder of them.")],
    as_json: Json = False,
) -> None:
    """Score the eval.json files that `programbench eval` wrote."""
    from shoal.cli.commands.lab import programbench

    programbench.scores(folder, as_json)


@task_commands.command()
def commit0(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A Python repository, or a .tar.gz or .zip of one.")],
    out: Annotated[Path, Option(metavar="DIR", help="The task's folder, which must be new or empty.")],
    package: Annotated[
        list[str] | None, Option(metavar="PATH", help="The library's folder or module. Repeatable.")
    ] = None,
    tests: Annotated[list[str] | None, Option(metavar="PATH", help="A folder or file of tests. Repeatable.")] = None,
    requirements: Annotated[
        list[str] | None,
        Option("--with", metavar="REQUIREMENT", help="What pip should install for the tests. Repeatable."),
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="GLOB", help="Keep these, though they look like copies.")] = None,
    as_json: Json = False,
) -> None:
    """Make a task from a Python library, by removing its function bodies."""
    from shoal.cli.views.terminal import show_result
    from shoal.core.text import counted
    from shoal.lab.commit0.making import LibraryOptions, make_task

    options = LibraryOptions(package or (), tests or (), requirements or (), keep or ())
    made = make_task(source, out, options, os.environ)
    lines = [
        f"{made.library}: emptied {counted(made.functions, 'function')} in {counted(made.files, 'file')}.",
        f"The reward is out of {counted(made.tests, 'test')}, of which the stubs pass {made.passing_stubbed:,}.",
        *made.notes,
        f"The task is in {out}.",
    ]
    show_result(lines, {"task": str(out.resolve()), **asdict(made)}, as_json)
