"""The flags of `shoal memory`. Each command imports its work late, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shoal.cli.flags import HERE, ConfigFile, Json, Repo

memory_commands = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Read and add to the repository's memory."
)

Id = Annotated[str, Argument(metavar="ID", help="A record's id, or its start.")]
Author = Annotated[str | None, Option(metavar="NAME", help="Default: git's user.name, or else your login.")]
Evaluator = Annotated[str | None, Option(metavar="ID", help="Its id or the start of it. Default: the newest setup's.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, as in network=true. Repeatable.")
]
Most = Annotated[int, Option(metavar="N", min=1, max=5000, help="The most records to show.")]


@memory_commands.command()
def publish(
    kind: Annotated[str, Argument(metavar="KIND", help="result, observation, insight, hypothesis or report.")],
    text: Annotated[str, Argument(metavar="TEXT", help="A line or two, in quotes.")],
    parent: Annotated[list[str] | None, Option(metavar="ID", help="A record that it builds on. Repeatable.")] = None,
    author: Author = None,
    detail: Annotated[str, Option(metavar="TEXT", help="A longer account.", show_default=False)] = "",
    evaluator: Evaluator = None,
    from_ref: Annotated[
        str | None, Option("--from", metavar="REF", help="A result's code. Default: your working files.")
    ] = None,
    check: Annotated[str | None, Option(metavar="CMD", help="Begin a setup at HEAD, with this check.")] = None,
    score: Annotated[str | None, Option(metavar="CMD", help="Begin a setup at HEAD, with this score.")] = None,
    minimize: Annotated[bool, Option("--minimize", help="In that setup, a lower score is better.")] = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Add a record. The judge scores a result."""
    from shoal.cli.commands.memory import lookup, write
    from shoal.config.loading.settings import Flags

    judging = {"check.command": check, "check.score": score, "check.minimize": minimize or None}
    flags = Flags(judging, assignments=assignments or (), config_file=config)
    request = write.PublishRequest(kind, text, detail, author, parent or [], evaluator, from_ref, flags)
    lookup.answer(repo, as_json, write.publish, request)


@memory_commands.command()
def show(record: Id, repo: Repo = HERE, as_json: Json = False) -> None:
    """Show one record, and what builds on it."""
    from shoal.cli.commands.memory import lookup, read

    lookup.answer(repo, as_json, read.show, record)


@memory_commands.command()
def search(
    words: Annotated[list[str] | None, Argument(metavar="WORD...", help="Default: the newest records.")] = None,
    kind: Annotated[str, Option(metavar="NAME", help="Only records of this kind.", show_default=False)] = "",
    most: Most = 20,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Find records by their words."""
    from shoal.cli.commands.memory import lookup, read

    lookup.answer(repo, as_json, read.search, " ".join(words or ()), kind, most)


@memory_commands.command()
def analyze(evaluator: Evaluator = None, repo: Repo = HERE, as_json: Json = False) -> None:
    """Show the leaders, what is open, and what to build on."""
    from shoal.cli.commands.memory import lookup, read

    lookup.answer(repo, as_json, read.analyze, evaluator)


@memory_commands.command()
def verify(
    record: Id,
    author: Author = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Run another author's result again, on new seeds."""
    from shoal.cli.commands.memory import lookup, write
    from shoal.config.loading.settings import Flags

    flags = Flags(assignments=assignments or (), config_file=config)
    lookup.answer(repo, as_json, write.verify, record, author, flags)


@memory_commands.command()
def checkout(
    record: Id,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the files to this new or empty folder.")] = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Make a branch of a result. Your files stay as they are."""
    from shoal.cli.commands.memory import lookup, write

    lookup.answer(repo, as_json, write.checkout, record, out)


@memory_commands.command()
def lineage(record: Id, repo: Repo = HERE, as_json: Json = False) -> None:
    """List the steps that led to a record."""
    from shoal.cli.commands.memory import lookup, read

    lookup.answer(repo, as_json, read.lineage, record)


@memory_commands.command()
def graph(
    form: Annotated[str, Option("--format", metavar="text|dot", help="dot is for Graphviz.")] = "text",
    evaluator: Evaluator = None,
    most: Most = 60,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Draw the leader's lineage and the newest records."""
    from shoal.cli.commands.memory import lookup, read

    lookup.answer(repo, as_json, read.graph, evaluator, most, form)


@memory_commands.command()
def sync(
    remote: Annotated[str | None, Argument(metavar="REMOTE", help="A remote's name or URL.")] = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Exchange records and their code through git."""
    from shoal.cli.commands.memory import lookup, write

    lookup.answer(repo, as_json, write.sync_with, remote)


@memory_commands.command()
def reindex(repo: Repo = HERE, as_json: Json = False) -> None:
    """Build the index again from git."""
    from shoal.cli.commands.memory import lookup, write

    lookup.answer(repo, as_json, write.reindex)
