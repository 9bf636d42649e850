"""`status --watch`: following a run that another process holds, from its journal."""

import time

from shoal.cli.views.exit import close_with
from shoal.cli.views.log import opening
from shoal.cli.views.progress import FRAME_SECONDS, Watcher
from shoal.cli.views.terminal import tell
from shoal.journal.events import Event
from shoal.journal.reader import JournalReader
from shoal.journal.snapshot import catch_up
from shoal.stored.home import RunFolder

_INTERRUPTED = 130


def follow(run: RunFolder, as_json: bool) -> int:
    try:
        with JournalReader(run.journal) as reader:
            progress = catch_up(reader)
            progress.run = run.name
            _until_it_ends(run, reader, Watcher(progress))
    except KeyboardInterrupt:
        tell(f"No longer watching. The run was not stopped; shoal stop {run.name} does that.")
        return _INTERRUPTED
    return close_with(progress.seen_from_outside(running=False), as_json)


def _until_it_ends(run: RunFolder, reader: JournalReader, watcher: Watcher) -> None:
    progress = watcher.progress
    try:
        if run.is_running() and progress.session:
            tell(opening(progress.session, run.name))
            watcher.join()
        while True:
            running = run.is_running()  # Asked first, so that the last events of a run that ends are read.
            event: Event
            for _, event in reader.numbered(after=progress.events):
                watcher.hear(event)
            if not running:
                return
            watcher.refresh()
            time.sleep(FRAME_SECONDS)
    finally:
        watcher.close()
