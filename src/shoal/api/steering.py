"""What `resume` and `limit` ask of a run that another process holds."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from shoal.config.loading.settings import Flags, flag_layers
from shoal.config.loading.tables import merged
from shoal.core.errors import UsageError
from shoal.journal.pauses import USERS_PAUSE
from shoal.run.control.requests import checked_text, steer, the_one_going
from shoal.stored.home import RunFolder, find_run, list_runs
from shoal.stored.stored_run import read_progress
from shoal.teams import team_options

NAME_ONE = "Give its id after the command's name. `shoal runs` shows the goal of each."


def is_paused(run: RunFolder) -> bool:
    return run.is_running() and USERS_PAUSE in read_progress(run).pauses


def run_to_resume(home: Path, folder: Path, name: str | None) -> RunFolder:
    """The run that is meant. With no name, one that the user has paused comes before the newest."""
    paused = None if name else the_one_going(filter(is_paused, list_runs(home, folder)), NAME_ONE)
    return paused or find_run(home, folder, name)


def change_limits(run: RunFolder, given: Mapping[str, object]) -> Iterator[str]:
    """Send each limit, and yield the run's answer. All are checked before any is sent."""
    limits = {action: checked_text(action, str(text)) for action, text in given.items() if text is not None}
    return (steer(run, action, text=text) for action, text in limits.items())


def unpause(run: RunFolder, flags: Flags) -> Iterator[str]:
    """Let a paused run go on in the process that has it, and yield its answers."""
    given = merged({}, *flag_layers(flags, team_options()))
    if given.keys() - {"budget", "agents"}:
        raise UsageError(
            f"Run {run.name} is paused, and a live run can change only --budget and --agents.",
            f"For the rest, run shoal stop {run.name} first.",
        )
    yield from change_limits(run, given)
    yield steer(run, "unpause")
