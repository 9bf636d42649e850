"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Run = Annotated[str | None, Argument(metavar="RUN", help="A run's id or its start. Default: the newest run.")]
GoingRun = Annotated[str | None, Argument(metavar="RUN", help="A run's id or its start. Default: the one going.")]
Repo = Annotated[Path, Option("--repo", metavar="DIR", help="The repository, or a folder in it.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Budget = Annotated[str | None, Option("--budget", metavar="USD", help="The most that the whole run may spend.")]
Time = Annotated[str | None, Option("--time", metavar="4h", help="The longest that the whole run may work.")]
Agents = Annotated[str | None, Option("--agents", metavar="N", help="The most agents that work at once.")]
Models = Annotated[
    list[str] | None,
    Option("--model", metavar="[ROLE=]MODEL", help="provider:model, or a name under [models]. Repeatable."),
]
Thinking = Annotated[
    list[str] | None,
    Option("--thinking", metavar="[ROLE=]LEVEL", help="on, off, minimal, low, medium, high, xhigh or max. Repeatable."),
]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="A config file that you trust.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, as in limits.steps=100. Repeatable.")
]
Everywhere = Annotated[bool, Option("--all", help="The runs of every repository.")]
Detach = Annotated[bool, Option("--detach", help="Go on in the background, and past logout.")]
Ray = Annotated[
    str | None, Option("--ray", metavar="ADDRESS", help="Run commands on the Ray cluster at this HOST:PORT.")
]
Goal = Annotated[str | None, Argument(metavar="GOAL", help="What the team is to do.")]
GoalFile = Annotated[
    Path | None, Option("--goal-file", metavar="FILE", help="Read the goal, or more of it, from a file.")
]
TeamName = Annotated[str | None, Option("--team", metavar="NAME", help="One of shoal teams, or your own FILE.py.")]
Check = Annotated[
    str | None,
    Option("--check", metavar="CMD", help="A command that exits 0 when the goal is met. Default: the project's tests."),
]
NoCheck = Annotated[bool, Option("--no-check", help="Run no check, not even the project's own tests.")]
Score = Annotated[str | None, Option("--score", metavar="CMD", help="A command that prints a number to raise.")]
Minimize = Annotated[bool, Option("--minimize", help="A lower score is better.")]
Protect = Annotated[
    list[str] | None, Option("--protect", metavar="GLOB", help="Files that must not change. Repeatable.")
]
Include = Annotated[
    list[str] | None,
    Option("--include", metavar="PATH", help="Bring in this uncommitted file or folder. Repeatable."),
]
Read = Annotated[list[str] | None, Option("--read", metavar="PATH", help="Let agents read this path. Repeatable.")]
AllowInstalls = Annotated[
    bool, Option("--allow-installs", help="Let the project's own tool install from your package registries.")
]
HERE = Path()
