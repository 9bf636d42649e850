"""The lab's commands and their flags."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shoal.cli.flags import Assignments, Json, Models, Ray
from shoal.core.errors import UsageError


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
