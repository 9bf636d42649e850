"""`run` and `resume`: a session, from its config to its exit code."""

import asyncio
import os
import resource
import signal
import warnings
from collections.abc import Awaitable, Callable
from pathlib import Path

from shoal.cli.commands.detach import Background, split
from shoal.cli.commands.steer import run_to_resume, unpause
from shoal.cli.commands.uncommitted_question import settle_uncommitted
from shoal.cli.views.exit import close_with
from shoal.cli.views.log import opening
from shoal.cli.views.progress import Watcher
from shoal.cli.views.terminal import show, show_json, tell
from shoal.cluster.cluster import Cluster
from shoal.cluster.connection import connected
from shoal.config.loading.settings import (
    Flags,
    load_config,
    named_model,
    require_goal,
    resumed_config,
    without_former_defaults,
)
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.git.checkout import locate
from shoal.journal.events import CallStarted, Event, Landed, Reserved
from shoal.journal.folds.progress import COMPLETE, Progress
from shoal.journal.pauses import USERS_PAUSE
from shoal.journal.reader import JournalReader
from shoal.journal.reports.status import report
from shoal.journal.snapshot import current_progress
from shoal.run.session import Session
from shoal.stored.home import run_named, shoal_home
from shoal.stored.stored_run import read_progress
from shoal.teams import find_team, team_options

_OPEN_FILES = 65_536

Begin = Callable[[Session], Awaitable[object]]


def start(folder: Path, from_ref: str | None, flags: Flags, as_json: bool, detach: bool, ray: str | None) -> int:
    config = require_goal(load_config(*locate(folder), flags, os.environ, team_options()))
    config = config if from_ref else settle_uncommitted(config, folder)
    home = shoal_home(os.environ)
    return conduct(config, Progress(), lambda session: session.start(home, folder, from_ref), as_json, detach, ray)


def resume(folder: Path, name: str | None, flags: Flags, as_json: bool, detach: bool, ray: str | None) -> int:
    run = run_to_resume(folder, name)
    if run.is_running() and USERS_PAUSE in read_progress(run).pauses:
        unpause(run, flags, as_json)
        return 0
    with JournalReader(run.journal) as reader:
        progress = current_progress(reader)
    if progress.session is None:
        raise UsageError(f"Run {run.name} has not begun its work, so there is nothing to resume.", "Start a new run.")
    config = resumed_config(without_former_defaults(progress.session.config), flags, team_options())
    warn_of_kept_models(flags, config)
    may_now_install = config.allow_installs and not progress.session.config.get("allow_installs")
    if progress.status in COMPLETE and not may_now_install:
        how = "ended for your review" if progress.status == "review" else progress.status
        tell(f"Run {run.name} had already {how}, so there was nothing left to do.")
    return conduct(config, progress, lambda session: session.resume(run), as_json, detach, ray)


def warn_of_kept_models(flags: Flags, config: Config) -> None:
    """A plain `--model` does not replace a model that an earlier command named for one role."""
    given = dict(named_model(flag) for flag in flags.models)
    if model := given.get("default"):
        kept = [role for role, name in config.roles.items() if role not in given and name != model]
        if kept:
            names = listed(f"{role}={config.roles[role]}" for role in kept)
            tell(f"Warning: --model {model} does not replace {names}. For that, add --model {kept[0]}={model}.")


def allow_many_files() -> None:
    """Each agent at work holds a socket or two, and the usual soft limit is 1,024."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, _OPEN_FILES), most_files))


def stop_on_signals(stop: Callable[[], None]) -> None:
    stoppers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, the user has asked for the run to outlive the terminal.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        stoppers.append(signal.SIGHUP)
    for number in stoppers:
        asyncio.get_running_loop().add_signal_handler(number, stop)


def conduct(config: Config, progress: Progress, begin: Begin, as_json: bool, detach: bool, ray: str | None) -> int:
    allow_many_files()
    background = split() if detach else None
    if isinstance(background, int):
        return background
    watcher = Watcher(progress, may_draw=not detach)

    def hear(event: Event) -> None:
        nonlocal background
        watcher.hear(event)
        # Up to here, the start can still be refused as bad usage.
        has_begun = isinstance(event, Reserved | CallStarted) or (progress.incoming and isinstance(event, Landed))
        if isinstance(background, Background) and has_begun:
            leaving, background = background, None
            _go_to_background(leaving, progress, as_json)

    with connected(ray) as cluster, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: watcher.tell(f"Warning: {message}")
        asyncio.run(_attend(config, watcher, hear, begin, cluster))
    has_left = detach and background is None
    return close_with(progress, as_json and not has_left)


def _go_to_background(background: Background, progress: Progress, as_json: bool) -> None:
    log = run_named(shoal_home(os.environ), Path(progress.repo), progress.run).log
    lines = [
        f"Run {progress.run} goes on in the background.",
        f"Watch:   shoal status {progress.run} --watch",
        f"Stop:    shoal stop {progress.run}",
        f"Output:  {log}",
    ]
    tell("")
    if as_json:
        tell(*lines)
        show_json(report(progress) | {"log": str(log), "pid": os.getpid()})
    else:
        show(lines)
    background.leave(log)
    if progress.session:
        tell(opening(progress.session, progress.run))


async def _attend(
    config: Config, watcher: Watcher, hear: Callable[[Event], None], begin: Begin, cluster: Cluster | None
) -> None:
    session = Session(config, find_team(config.team), dict(os.environ), hear, cluster=cluster)
    notices = iter(["Stopping. Press Ctrl-C again not to wait for the model calls in flight."])

    def stop() -> None:
        watcher.tell(next(notices, "Stopping now, and saving the work."))
        session.stop()

    stop_on_signals(stop)
    animation = asyncio.create_task(watcher.animate())
    try:
        await begin(session)
    finally:
        animation.cancel()
        watcher.close()
