"""`status --watch`: following a run that another process holds, from its journal."""

import time

from shoal.cli.views.exit import close_with
from shoal.cli.views.log import opening
from shoal.cli.views.progress import FRAME_SECONDS, Watcher
from shoal.cli.views.terminal import tell
from shoal.journal.events import Event
from shoal.journal.snapshot import catch_up
from shoal.stored.home import RunFolder
from shoal.stored.stored_run import StoredRun

_INTERRUPTED = 130


def follow(run: RunFolder, as_json: bool) -> int:
    try:
        with StoredRun(run) as stored:
            progress = catch_up(stored)
            progress.run = run.name
            _until_it_ends(stored, Watcher(progress))
    except KeyboardInterrupt:
        tell(f"No longer watching. The run was not stopped; shoal stop {run.name} does that.")
        return _INTERRUPTED
    return close_with(progress.seen_from_outside(running=False), as_json)


def _until_it_ends(stored: StoredRun, watcher: Watcher) -> None:
    progress = watcher.progress
    try:
        if stored.is_running and progress.session:
            tell(opening(progress.session, progress.run))
            watcher.join()
        while True:
            _, running = stored.look()
            event: Event
            for _, event in stored.numbered(after=progress.events):
                watcher.hear(event)
            if not running:
                return
            watcher.refresh()
            time.sleep(FRAME_SECONDS)
    finally:
        watcher.close()
