"""The commands that steer a live run, and their flags."""

from typing import Annotated

from typer import Argument, Option

from shoal.cli.flags import HERE, Agents, Budget, GoingRun, Repo
from shoal.core.errors import UsageError


def stop(
    run: GoingRun = None,
    repo: Repo = HERE,
    agent: Annotated[str | None, Option(metavar="NAME", help="Stop only this agent. Its edits are kept.")] = None,
    wait: Annotated[int, Option(metavar="SECONDS", min=0, help="How long to wait for the run to end.")] = 60,
) -> None:
    """Stop a run cleanly, or one of its agents. A run can be resumed."""
    from shoal.cli.commands import steer

    if agent is None:
        steer.stop(repo, run, wait)
    else:
        steer.ask(repo, run, "stop-agent", agent)


def say(
    words: Annotated[list[str], Argument(metavar="[RUN] TEXT", help="The message, in quotes.")],
    to: Annotated[str, Option(metavar="AGENT", help="Default: the team's top agents.", show_default=False)] = "",
    everyone: Annotated[bool, Option("--all", help="Send it to every agent at work.")] = False,
    repo: Repo = HERE,
) -> None:
    """Send a message to the agents of a run."""
    from shoal.cli.commands import steer

    if len(words) > 2:
        raise UsageError("The message must be one argument.", 'Put it in quotes: shoal say "use the old parser".')
    if to and everyone:
        raise UsageError("Give either --to or --all.")
    steer.say(repo, words[0] if len(words) == 2 else None, words[-1], to, everyone)


def add(
    words: Annotated[list[str], Argument(metavar="[RUN] TEXT", help="The task, in quotes.")], repo: Repo = HERE
) -> None:
    """Add a task to a run. A new agent does it."""
    from shoal.cli.commands import steer

    if len(words) > 2:
        raise UsageError("The task must be one argument.", 'Put it in quotes: shoal add "update the changelog".')
    steer.add(repo, words[0] if len(words) == 2 else None, words[-1])


def pause(run: GoingRun = None, repo: Repo = HERE) -> None:
    """Let a run start no model call until shoal resume."""
    from shoal.cli.commands import steer

    steer.ask(repo, run, "pause")


def limit(run: GoingRun = None, repo: Repo = HERE, budget: Budget = None, agents: Agents = None) -> None:
    """Change the cap of a live run, or how many agents work at once."""
    from shoal.cli.commands import steer

    if budget is None and agents is None:
        raise UsageError("There is no limit to change.", "Give --budget USD, --agents N or both.")
    steer.limit(repo, run, {"budget": budget, "agents": agents})
