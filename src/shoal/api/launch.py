"""Starting and resuming a run in the caller's process."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from shoal.api.results import Event, Place, Run, events_of, read_run
from shoal.config.loading.settings import Flags, load_config, require_goal, resumed_config, without_former_defaults
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.git.checkout import locate
from shoal.journal import events
from shoal.journal.reader import JournalReader
from shoal.journal.snapshot import current_progress
from shoal.models.local.shared_models import SharedModels
from shoal.run.session import Session
from shoal.run.team_api import Team
from shoal.stored.home import RunFolder, find_run, run_named, shoal_home
from shoal.teams import MERGE, team_options
from shoal.teams.loader.registry import Roster

TeamChoice = Place | Team[Any] | None
Settings = Mapping[str, Any] | None
Paths = Place | Iterable[Place]
Listener = Callable[[Event], object] | None

_SECONDS_BETWEEN_READS = 0.1


def start(
    goal: str | None = None,
    *,
    repo: Place = ".",
    team: TeamChoice = None,
    settings: Settings = None,
    config: Place | None = None,
    from_ref: str | None = None,
    include: Paths = (),
    on_event: Listener = None,
) -> Run:
    """What `shoal run` does. It returns when the run has ended, with whatever status."""
    return wait_for(
        start_async(
            goal,
            repo=repo,
            team=team,
            settings=settings,
            config=config,
            from_ref=from_ref,
            include=include,
            on_event=on_event,
        )
    )


async def start_async(
    goal: str | None = None,
    *,
    repo: Place = ".",
    team: TeamChoice = None,
    settings: Settings = None,
    config: Place | None = None,
    from_ref: str | None = None,
    include: Paths = (),
    on_event: Listener = None,
) -> Run:
    """If it is cancelled, the run stops cleanly and can be resumed."""
    launch = Launch(dict(os.environ), on_event)
    if paths := [include] if isinstance(include, str | os.PathLike) else list(include):
        settings = _plain(settings) | _plain({"include": paths})
    return await launch.start(launch.new_config(goal, Path(repo), team, settings, config), Path(repo), from_ref)


def resume(
    run: Run | str | None = None,
    *,
    repo: Place = ".",
    team: TeamChoice = None,
    settings: Settings = None,
    on_event: Listener = None,
) -> Run:
    """What `shoal resume` does. `team` is needed only if the run was started with a `Team` object."""
    return wait_for(resume_async(run, repo=repo, team=team, settings=settings, on_event=on_event))


async def resume_async(
    run: Run | str | None = None,
    *,
    repo: Place = ".",
    team: TeamChoice = None,
    settings: Settings = None,
    on_event: Listener = None,
) -> Run:
    launch = Launch(dict(os.environ), on_event)
    folder = run._folder if isinstance(run, Run) else find_run(shoal_home(os.environ), Path(repo), run)
    return await launch.resume(launch.later_config(folder, team, settings), folder)


def wait_for(work: Coroutine[Any, Any, Run]) -> Run:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        work.close()
        raise UsageError("An event loop is running in this thread.", "Await start_async or resume_async instead.")
    return asyncio.run(work)


@dataclass
class Launch:
    """One session, from its settings to the `Run` that it leaves."""

    environ: Mapping[str, str]
    on_event: Listener = None
    shared_models: SharedModels | None = None
    teams: Roster = field(default_factory=team_options)
    _folder: RunFolder | None = None
    _told: int = 0
    """The number of the last event that `on_event` has had."""

    def new_config(
        self, goal: str | None, repo: Path, team: TeamChoice, settings: Settings, file: Place | None = None
    ) -> Config:
        chosen = Path(file).expanduser() if file else None
        flags = Flags({"goal": goal, "team": self._named(team)}, settings=_plain(settings), config_file=chosen)
        return require_goal(load_config(*locate(repo), flags, self.environ, self.teams))

    def later_config(self, folder: RunFolder, team: TeamChoice, settings: Settings) -> Config:
        with JournalReader(folder.journal) as reader:
            session = reader.last(events.SessionStarted)
        if session is None:
            raise UsageError(
                f"Run {folder.name} has not begun its work, so there is nothing to resume.", "Start a new run."
            )
        flags = Flags({"team": self._named(team)}, settings=_plain(settings))
        return resumed_config(without_former_defaults(session.config), flags, self.teams)

    async def start(self, config: Config, repo: Path, from_ref: str | None = None) -> Run:
        session = self._session(config)
        return await self._attend(session, session.start(shoal_home(self.environ), repo, from_ref))

    async def resume(self, config: Config, folder: RunFolder) -> Run:
        session, self._folder = self._session(config), folder
        with JournalReader(folder.journal) as reader:
            self._told = current_progress(reader).events
        return await self._attend(session, session.resume(folder))

    def find_team(self, config: Config) -> Team[Any]:
        return MERGE if config.team == MERGE.name else self.teams.find(config.team)

    def _named(self, team: TeamChoice) -> str | None:
        if isinstance(team, Team):
            return self.teams.add(team)
        if not isinstance(team, str | os.PathLike | None):
            raise UsageError(f"team cannot be a {type(team).__name__}.", "Give a name, a file's path or a shoal.Team.")
        return None if team is None else os.fspath(team)

    def _session(self, config: Config) -> Session:
        return Session(config, self.find_team(config), self.environ, self._hear, self.shared_models)

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.RunCreated):
            self._folder = run_named(shoal_home(self.environ), Path(event.repo), event.run)

    async def _attend(self, session: Session, work: Coroutine[Any, Any, RunFolder]) -> Run:
        """A cancellation, or an error in `on_event`, stops the run and is raised once the work is saved."""
        task = asyncio.create_task(work)
        interruption: BaseException | None = None
        while not task.done():
            try:
                await asyncio.wait([task], timeout=_SECONDS_BETWEEN_READS if self.on_event else None)
                self._tell()
            except (asyncio.CancelledError, Exception) as error:
                interruption = interruption or error
                session.stop()
        if interruption:
            raise interruption from task.exception()
        self._tell()
        return read_run(task.result())

    def _tell(self) -> None:
        # A run that is refused at its start leaves no journal.
        if (listener := self.on_event) and self._folder and self._folder.journal.exists():
            self.on_event = None  # If it fails, it is not called again.
            for event in events_of(self._folder, self._told):
                self._told = event["number"]
                listener(event)
            self.on_event = listener


def _plain(settings: Settings) -> dict[str, Any]:
    try:
        table: dict[str, Any] = to_jsonable_python(dict(settings or {}))
    except (TypeError, ValueError) as error:
        raise UsageError(f"settings is not a table of plain values: {error}.") from None
    return table
