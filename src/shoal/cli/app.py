"""The commands and their flags. Each imports its work late, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shoal.cli.commands import dashboard_flags, steer_flags
from shoal.cli.commands.lab.flags import compare
from shoal.cli.commands.lab.task_flags import task_commands
from shoal.cli.commands.memory.flags import memory_commands
from shoal.cli.flags import (
    HERE,
    Agents,
    AllowInstalls,
    Assignments,
    Budget,
    Check,
    ConfigFile,
    Detach,
    Everywhere,
    Goal,
    GoalFile,
    Include,
    Json,
    Minimize,
    Models,
    NoCheck,
    Protect,
    Ray,
    Read,
    Repo,
    Run,
    Score,
    TeamName,
    Thinking,
    Time,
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


def _goal(words: str | None, file: Path | None) -> str | None:
    from shoal.config.loading.user_files import read_goal

    return "\n\n".join(filter(None, (words, read_goal(file)))) if file else words


def _require_values(flags: dict[str, str | None]) -> None:
    for flag, value in flags.items():
        # Most often an unset shell variable, and the run would quietly go unchecked or start elsewhere.
        if value is not None and not value.strip():
            raise UsageError(f"{flag} is empty.", "Give it a value, or leave it out.")


def _check(command: str | None, no_check: bool) -> str | None:
    if command and no_check:
        raise UsageError("--check and --no-check contradict each other.", "Give one of them.")
    return "" if no_check else command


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


@app.command()
def run(
    goal: Goal = None,
    goal_file: GoalFile = None,
    repo: Repo = HERE,
    team: TeamName = None,
    agents: Agents = None,
    model: Models = None,
    thinking: Thinking = None,
    check: Check = None,
    no_check: NoCheck = False,
    score: Score = None,
    minimize: Minimize = False,
    protect: Protect = None,
    budget: Budget = None,
    time: Time = None,
    from_ref: Annotated[str | None, Option("--from", metavar="REF", help="Start from this commit or branch.")] = None,
    include: Include = None,
    read: Read = None,
    allow_installs: AllowInstalls = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    ray: Ray = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Put a team on a goal and deliver a branch."""
    from shoal.cli.commands.run import SessionFlags, start_run
    from shoal.config.loading.settings import Flags

    _require_values({"--check": check, "--score": score, "--from": from_ref})
    values = {"goal": _goal(goal, goal_file), "team": team, "agents": agents, "budget": budget, "time": time}
    judging = {"check.command": _check(check, no_check), "check.score": score, "check.minimize": minimize or None}
    given = {**values, **judging, "include": include or None, "allow_installs": allow_installs or None}
    flags = Flags(given, model or (), protect or (), read or (), assignments or (), config, thinking=thinking or ())
    raise typer.Exit(start_run(repo, from_ref, flags, SessionFlags(as_json, detach, ray)))


@app.command()
def resume(
    run: Run = None,
    repo: Repo = HERE,
    budget: Budget = None,
    time: Time = None,
    agents: Agents = None,
    model: Models = None,
    thinking: Thinking = None,
    allow_installs: AllowInstalls = False,
    assignments: Assignments = None,
    ray: Ray = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Go on with a run that ended early, fell short, or that you paused. Limits are new totals."""
    from shoal.cli.commands.run import SessionFlags, resume_run
    from shoal.config.loading.settings import Flags

    values = {"budget": budget, "time": time, "agents": agents, "allow_installs": allow_installs or None}
    flags = Flags(values, model or (), assignments=assignments or (), thinking=thinking or ())
    raise typer.Exit(resume_run(repo, run, flags, SessionFlags(as_json, detach, ray)))


@app.command("continue")
def continue_(
    goal: Goal = None,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="Default: the newest run.")] = None,
    unlanded: Annotated[
        bool | None,
        Option(
            "--unlanded/--no-unlanded",
            help="Give the team the run's work that did not land. Default: if the run did not get its job done.",
            show_default=False,
        ),
    ] = None,
    goal_file: GoalFile = None,
    repo: Repo = HERE,
    team: TeamName = None,
    agents: Agents = None,
    model: Models = None,
    thinking: Thinking = None,
    check: Check = None,
    no_check: NoCheck = False,
    score: Score = None,
    minimize: Minimize = False,
    protect: Protect = None,
    budget: Budget = None,
    time: Time = None,
    include: Include = None,
    read: Read = None,
    allow_installs: AllowInstalls = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    ray: Ray = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Work on from a run's branch, with its settings and what it learnt."""
    from shoal.cli.commands.run import SessionFlags, continue_run
    from shoal.config.loading.settings import Flags

    _require_values({"--check": check, "--score": score, "--run": run})
    values = {"goal": _goal(goal, goal_file), "team": team, "agents": agents, "budget": budget, "time": time}
    judging = {"check.command": _check(check, no_check), "check.score": score, "check.minimize": minimize or None}
    given = {**values, **judging, "include": include or None, "allow_installs": allow_installs or None}
    flags = Flags(given, model or (), protect or (), read or (), assignments or (), config, thinking=thinking or ())
    raise typer.Exit(continue_run(repo, run, unlanded, flags, SessionFlags(as_json, detach, ray)))


@app.command()
def merge(
    onto: Annotated[str, Option(metavar="BRANCH", help="The branch that is to take the result.")],
    run: Run = None,
    squash: Annotated[bool, Option("--squash", help="One commit for each top-level task.")] = False,
    repo: Repo = HERE,
    model: Models = None,
    thinking: Thinking = None,
    check: Check = None,
    budget: Budget = None,
    time: Time = None,
    allow_installs: AllowInstalls = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    ray: Ray = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Merge a run's branch with one that has moved, judge it, and deliver a fast-forward."""
    from shoal.cli.commands.run import SessionFlags, merge_run
    from shoal.config.loading.settings import Flags

    _require_values({"--check": check, "--onto": onto})
    values = {"budget": budget, "time": time, "check.command": check, "allow_installs": allow_installs or None}
    flags = Flags(values, model or (), assignments=assignments or (), thinking=thinking or (), config_file=config)
    raise typer.Exit(merge_run(repo, run, onto, squash, flags, SessionFlags(as_json, detach, ray)))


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
app.command()(dashboard_flags.ui)
app.command()(dashboard_flags.report)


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

    _require_values({"--check": check})
    values = {"check.command": _check(check, no_check)}
    flags = Flags(values, model or (), assignments=assignments or (), thinking=thinking or (), config_file=config)
    raise typer.Exit(examine(repo, flags))
