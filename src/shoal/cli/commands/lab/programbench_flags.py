"""The commands for programbench tasks, and their flags."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shoal.cli.flags import Assignments, Json, Models

commands = typer.Typer()
official = typer.Typer(no_args_is_help=True, help="Official ProgramBench: its tasks, submissions and scores.")
commands.add_typer(official, name="programbench")


@commands.command()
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
    from shoal.cli.commands.lab import programbench as views
    from shoal.lab.programbench.making import ProgramOptions

    views.make(
        ProgramOptions(name, cases, docs or (), views.share(visible), seed, normalise or (), timeout), out, as_json
    )


@official.command("list")
def list_tasks(as_json: Json = False) -> None:
    """List the tasks of the installed programbench package."""
    from shoal.cli.commands.lab import programbench as views

    views.list_tasks(as_json)


@official.command()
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
    from shoal.cli.commands.lab import programbench as views
    from shoal.config.loading.settings import Flags
    from shoal.core.errors import UsageError

    if source and source.lower().endswith(".toml"):
        if task:
            raise UsageError("--task is for one run.", "In a study, each task's folder is named by its id.")
        flags = Flags(models=model or (), assignments=assignments or ())
        views.submit_whole_study(Path(source), {"tasks": tasks, "repeats": repeats}, flags, out, as_json)
    elif tasks or repeats or model or assignments:
        raise UsageError("--tasks, --repeats, --model and --set are for a study.", "For a run, give --task ID.")
    elif not task:
        raise UsageError("Nothing says which task the run answers.", "Give its id with --task.")
    else:
        views.submit_one_run(source, task, out, as_json)


@official.command()
def scores(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that was evaluated, or a folder of them.")],
    as_json: Json = False,
) -> None:
    """Score the eval.json files that `programbench eval` wrote."""
    from shoal.cli.commands.lab import programbench as views

    views.scores(folder, as_json)
