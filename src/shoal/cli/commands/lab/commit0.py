"""The commands for commit0 tasks, and their flags."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shoal.cli.flags import Json

commands = typer.Typer()

Several = list[str] | None


@commands.command()
def commit0(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A Python repository, or a .tar.gz or .zip of one.")],
    out: Annotated[Path, Option(metavar="DIR", help="The task's folder, which must be new or empty.")],
    package: Annotated[Several, Option(metavar="PATH", help="The library's folder or module. Repeatable.")] = None,
    tests: Annotated[Several, Option(metavar="PATH", help="A folder or file of tests. Repeatable.")] = None,
    requirements: Annotated[
        Several, Option("--with", metavar="REQUIREMENT", help="What pip should install for the tests. Repeatable.")
    ] = None,
    keep: Annotated[Several, Option(metavar="GLOB", help="Keep these, though they look like copies.")] = None,
    as_json: Json = False,
) -> None:
    """Make a task from a Python library, by removing its function bodies."""
    from shoal.cli.views.terminal import show, show_json
    from shoal.core.text import counted
    from shoal.lab.commit0.making import LibraryOptions, make_task

    made = make_task(
        source, out, LibraryOptions(package or (), tests or (), requirements or (), keep or ()), os.environ
    )
    if as_json:
        show_json({"task": str(out.resolve()), **asdict(made)})
        return
    show(
        [
            f"{made.library}: emptied {counted(made.functions, 'function')} in {counted(made.files, 'file')}.",
            f"The reward is out of {counted(made.tests, 'test')}, of which the stubs pass {made.passing_stubbed:,}.",
            *made.notes,
            f"The task is in {out}.",
        ]
    )
