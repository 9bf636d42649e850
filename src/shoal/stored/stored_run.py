"""How a stored run stands, for a process that does not own it."""

from shoal.journal.folds.progress import Progress
from shoal.journal.reader import JournalReader
from shoal.journal.snapshot import current_progress
from shoal.stored.home import RunFolder


def read_progress(run: RunFolder) -> Progress:
    # Asked first: a run that ends in between must not look interrupted.
    running = run.is_running()
    with JournalReader(run.journal) as reader:
        progress = current_progress(reader, running)
    progress.run = run.name
    return progress
