"""`ui` and `report`. Each imports its work late."""

from pathlib import Path
from typing import Annotated

from typer import Option

from shoal.cli.flags import HERE, Repo, Run


def ui(
    run: Run = None,
    repo: Repo = HERE,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Default: a free one.", show_default=False)] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Only print the link.")] = False,
) -> None:
    """Watch and steer this repository's runs in a browser."""
    from shoal.cli.commands.dashboard import serve

    serve(repo, run, port, opens=not no_open)


def report(
    out: Annotated[Path, Option(metavar="FILE", help="The HTML file to write.")], run: Run = None, repo: Repo = HERE
) -> None:
    """Write a run as one page that opens offline."""
    from shoal.cli.commands.dashboard import write_report

    write_report(repo, run, out)
