"""The commands that run a session, as Python functions. The session runs in the caller's process."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from pydantic_core import to_jsonable_python

from shoal.api.launch import Launcher, SessionLaunch
from shoal.api.results import Event, Run, StrPath, events_of, read_run
from shoal.api.steering import is_paused, run_to_resume, unpause
from shoal.config.loading.settings import Flags
from shoal.core.errors import UsageError
from shoal.journal import events
from shoal.models.local.shared_models import SharedModels
from shoal.run.team_api import Team
from shoal.stored.home import run_named

__all__ = [
    "continue_run", "continue_run_async", "merge", "merge_async", "resume", "resume_async", "start", "start_async"
]  # fmt: skip

P = ParamSpec("P")
TeamChoice = StrPath | Team[Any] | None
Settings = Mapping[str, Any] | None
Paths = StrPath | Iterable[StrPath]
Listener = Callable[[Event], object] | None

_SECONDS_BETWEEN_READS = 0.1


async def start_async(
    goal: str | None = None,
    *,
    repo: StrPath = ".",
    team: TeamChoice = None,
    settings: Settings = None,
    config: StrPath | None = None,
    from_ref: str | None = None,
    include: Paths = (),
    on_event: Listener = None,
) -> Run:
    """Do what `shoal run` does, and return the run when it has ended, with whatever status."""
    launcher = Launcher(os.environ)
    flags = as_flags(launcher, goal, team, settings, config, include)
    return await run_to_end(launcher.start(Path(repo), flags, from_ref), on_event)


async def resume_async(
    run: Run | str | None = None,
    *,
    repo: StrPath = ".",
    team: TeamChoice = None,
    settings: Settings = None,
    on_event: Listener = None,
) -> Run:
    """Do what `shoal resume` does. `team` is needed only if the run was started with a `Team` object.

    A run that the user has paused goes on in the process that has it, and is returned at once.
    """
    launcher = Launcher(os.environ)
    folder = run._folder if isinstance(run, Run) else run_to_resume(launcher.home, Path(repo), run)
    if is_paused(folder):
        # In a thread, since the run that has to answer may be on this event loop.
        await asyncio.to_thread(list, unpause(folder, as_flags(launcher, settings=settings)))
        return read_run(folder)
    return await run_to_end(launcher.resume(folder, as_flags(launcher, team=team, settings=settings)), on_event)


async def continue_run_async(
    goal: str,
    run: Run | str | None = None,
    *,
    repo: StrPath = ".",
    team: TeamChoice = None,
    settings: Settings = None,
    config: StrPath | None = None,
    include: Paths = (),
    unlanded: bool | None = None,
    on_event: Listener = None,
) -> Run:
    """Do what `shoal continue` does: work on from a run's branch, in a new run."""
    launcher, name = _launcher_for(run)
    flags = as_flags(launcher, goal, team, settings, config, include)
    return await run_to_end(launcher.continue_run(Path(repo), name, flags, unlanded), on_event)


async def merge_async(
    run: Run | str | None = None,
    *,
    onto: str,
    squash: bool = False,
    repo: StrPath = ".",
    settings: Settings = None,
    config: StrPath | None = None,
    on_event: Listener = None,
) -> Run:
    """Do what `shoal merge` does: merge a run's branch with `onto` and judge the result, in a new run."""
    launcher, name = _launcher_for(run)
    flags = as_flags(launcher, settings=settings, config=config)
    return await run_to_end(launcher.merge(Path(repo), name, flags, onto, squash), on_event)


def wait_for(work: Coroutine[Any, Any, Run], instead: str = "start_async or resume_async") -> Run:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        work.close()
        raise UsageError("An event loop is running in this thread.", f"Await {instead} instead.")
    return asyncio.run(work)


def _blocking(operation: Callable[P, Coroutine[Any, Any, Run]]) -> Callable[P, Run]:
    @wraps(operation)
    def call(*arguments: P.args, **keywords: P.kwargs) -> Run:
        return wait_for(operation(*arguments, **keywords), operation.__name__)

    call.__name__ = call.__qualname__ = operation.__name__.removesuffix("_async")
    return call


start = _blocking(start_async)
resume = _blocking(resume_async)
continue_run = _blocking(continue_run_async)
merge = _blocking(merge_async)


def as_flags(
    launcher: Launcher,
    goal: str | None = None,
    team: TeamChoice = None,
    settings: Settings = None,
    config: StrPath | None = None,
    include: Paths = (),
) -> Flags:
    """The arguments of a call, in the form that the command line gives them."""
    if isinstance(team, Team):
        team = launcher.teams.add(team)
    elif not isinstance(team, str | os.PathLike | None):
        raise UsageError(f"team cannot be a {type(team).__name__}.", "Give a name, a file's path or a shoal.Team.")
    paths = [include] if isinstance(include, str | os.PathLike) else list(include)
    try:
        table = to_jsonable_python(dict(settings or {}) | ({"include": paths} if paths else {}))
    except (TypeError, ValueError) as error:
        raise UsageError(f"settings is not a table of plain values: {error}.") from None
    values = {"goal": goal, "team": team and os.fspath(team)}
    return Flags(values, settings=table, config_file=Path(config).expanduser() if config else None)


async def run_to_end(
    launch: SessionLaunch, on_event: Listener = None, shared_models: SharedModels | None = None
) -> Run:
    """Run the session. A cancellation, or an error in `on_event`, stops it and is raised once the work is saved."""
    feed = _EventFeed(launch, on_event)
    task = asyncio.create_task(launch.run(feed.find_run, shared_models))
    interruption: BaseException | None = None
    while not task.done():
        try:
            await asyncio.wait([task], timeout=_SECONDS_BETWEEN_READS if feed.listener else None)
            feed.pass_on()
        except (asyncio.CancelledError, Exception) as error:
            interruption = interruption or error
            launch.stop()
    if interruption:
        raise interruption from task.exception()
    feed.pass_on()
    return read_run(task.result())


class _EventFeed:
    """Gives a listener a session's events from the journal, so that it gets them as an export would."""

    def __init__(self, launch: SessionLaunch, listener: Listener) -> None:
        self.listener = listener
        self._home = launch.home
        self._folder = launch.resumes
        self._last_number = launch.progress.events

    def find_run(self, event: events.Event) -> None:
        if isinstance(event, events.RunCreated):
            self._folder = run_named(self._home, Path(event.repo), event.run)

    def pass_on(self) -> None:
        # A run that is refused at its start leaves no journal.
        if (listener := self.listener) and self._folder and self._folder.journal.exists():
            self.listener = None  # If it fails, it is not called again.
            for event in events_of(self._folder, self._last_number):
                self._last_number = event["number"]
                listener(event)
            self.listener = listener


def _launcher_for(run: Run | str | None) -> tuple[Launcher, str | None]:
    """A launcher that can find the run, and the name to find it by."""
    launcher = Launcher(os.environ)
    if not isinstance(run, Run):
        return launcher, run
    launcher.home = run._folder.home
    return launcher, run.run
