"""The commands and their flags. Each imports its work late, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shoal.cli.commands import run_flags, steer_flags
from shoal.cli.commands.lab.flags import compare
from shoal.cli.commands.lab.task_flags import task_commands
from shoal.cli.commands.memory.flags import memory_commands
from shoal.cli.flags import (
    HERE,
    Assignments,
    Check,
    ConfigFile,
    Everywhere,
    Json,
    Models,
    NoCheck,
    Repo,
    Run,
    Thinking,
)
from shoal.core.errors import UsageError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.add_typer(memory_commands, name="memory")
app.command()(compare)
app.add_typer(task_commands, name="tasks")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        from shoal.cli.views.terminal import show

        show([f"shoal {version('shoal')}"])
        raise typer.Exit


@app.callback()
def shoal(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Put a team of coding agents on one goal, under a hard cost cap, and get back a checked branch.

    \b
    shoal run "make the tests pass" --check pytest --model PROVIDER:MODEL --budget 5
    """


for session_command in (run_flags.run, run_flags.resume, run_flags.continue_, run_flags.merge):
    app.command(session_command.__name__.removesuffix("_"))(session_command)


@app.command()
def status(
    run: Run = None,
    repo: Repo = HERE,
    watch: Annotated[bool, Option("--watch", help="Follow the run until it ends. Ctrl-C leaves it running.")] = False,
    as_json: Json = False,
) -> None:
    """Show how a run stands."""
    from shoal.cli.commands.status import show_status

    show_status(repo, run, as_json, watch)


@app.command()
def diff(
    run: Run = None,
    repo: Repo = HERE,
    patch: Annotated[bool, Option("--patch", help="Show the changed lines too.")] = False,
    task: Annotated[
        str | None, Option(metavar="N", help="Show one task in full, by its number or agent; all cuts nothing.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Review a run: its changes by task, tests, concerns, and what did not land."""
    from shoal.cli.commands.diff import review

    review(repo, run, patch, task, as_json)


@app.command()
def log(
    run: Run = None,
    agent: Annotated[str | None, Argument(metavar="AGENT", help="Show this agent's whole transcript.")] = None,
    repo: Repo = HERE,
) -> None:
    """Show a run's story, or one agent's transcript."""
    from shoal.cli.commands.status import show_log

    show_log(repo, run, agent)


for control in (steer_flags.stop, steer_flags.say, steer_flags.add, steer_flags.pause, steer_flags.limit):
    app.command()(control)


@app.command()
def ui(
    run: Run = None,
    repo: Repo = HERE,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Default: a free one.", show_default=False)] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Only print the link.")] = False,
) -> None:
    """Watch and steer this repository's runs in a browser."""
    from shoal.cli.commands.dashboard import serve

    serve(repo, run, port, opens=not no_open)


@app.command()
def report(
    out: Annotated[Path, Option(metavar="FILE", help="The HTML file to write.")], run: Run = None, repo: Repo = HERE
) -> None:
    """Write a run as one page that opens offline."""
    from shoal.cli.commands.dashboard import write_report

    write_report(repo, run, out)


@app.command()
def export(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    run: Run = None,
    form: Annotated[str, Option("--format", metavar="atif|events", help="Trajectories, or the journal.")] = "atif",
    repo: Repo = HERE,
) -> None:
    """Write a run's trajectories as ATIF, or its events as JSON Lines."""
    from shoal.cli.commands.export import export_run

    export_run(repo, run, form, out)


@app.command()
def mcp(
    repo: Repo = HERE,
    config: ConfigFile = None,
    budget: Annotated[str | None, Option(metavar="USD", help="The most that all its runs may spend together.")] = None,
) -> None:
    """Serve MCP on stdio, so that an editor's agent can start, watch and steer runs."""
    from shoal.mcp.server import serve

    serve(repo, config, budget)


@app.command()
def runs(repo: Repo = HERE, everywhere: Everywhere = False) -> None:
    """List the runs of this repository."""
    from shoal.cli.commands.status import show_runs

    show_runs(None if everywhere else repo)


@app.command()
def clean(
    run: Annotated[str | None, Argument(metavar="RUN", help="Default: every run of this repository.")] = None,
    repo: Repo = HERE,
    everywhere: Everywhere = False,
    delete: Annotated[
        bool, Option("--delete", help="Remove the runs too; if resumable or with outputs, only by name.")
    ] = False,
) -> None:
    """Free the disk that runs take. Branches stay."""
    from shoal.cli.commands.clean import clean_runs

    if run and everywhere:
        raise UsageError("Give either a run or --all.")
    raise typer.Exit(clean_runs(None if everywhere else repo, run, delete))


@app.command()
def teams(name: Annotated[str | None, Argument(metavar="TEAM", help="Only this name or FILE.py.")] = None) -> None:
    """List the teams and their options."""
    from shoal.cli.commands.teams import list_teams

    list_teams(name)


@app.command()
def init(repo: Repo = HERE) -> None:
    """Write a shoal.toml to start from."""
    from shoal.cli.commands.init import write_config

    write_config(repo)


@app.command()
def doctor(
    repo: Repo = HERE,
    model: Models = None,
    thinking: Thinking = None,
    check: Check = None,
    no_check: NoCheck = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Check that a run could start here, and run its check in the sandbox."""
    from shoal.cli.commands.doctor import examine
    from shoal.config.loading.settings import Flags

    run_flags.require_values({"--check": check})
    values = {"check.command": run_flags.check_command(check, no_check)}
    flags = Flags(values, model or (), assignments=assignments or (), thinking=thinking or (), config_file=config)
    raise typer.Exit(examine(repo, flags))
