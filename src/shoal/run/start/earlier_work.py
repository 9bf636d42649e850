"""Choosing which of an ended run's unlanded work goes to the run that continues it."""

from shoal.core.errors import UsageError
from shoal.core.work import Leftover
from shoal.git.command import resolve
from shoal.journal.folds.progress import COMPLETE
from shoal.journal.reader import JournalReader
from shoal.run.start.follow_up import PreviousRun
from shoal.stored.review.groups import TaskGroups
from shoal.stored.unlanded import still_wanted

_MOST_PIECES = 20


def left_by(earlier: PreviousRun, is_wanted: bool | None) -> list[Leftover]:
    """The unlanded work to pass on. With no word from the user, a run that got its job done passes on none."""
    ended = earlier.ended
    is_done = ended.status in COMPLETE and ended.changed_files
    if is_wanted is False or (is_wanted is None and is_done):
        return []
    with JournalReader(earlier.folder.journal) as reader:
        work = still_wanted(reader, TaskGroups(reader).tasks)
    refs = f"refs/shoal/{earlier.folder.name}"
    # The newest comes first, since it wins where two pieces do not fit together.
    found = [
        each.as_leftover(commit)
        for each in reversed(work[-_MOST_PIECES:])
        if (commit := resolve(earlier.repo, f"{refs}/{each.name}"))
    ]
    has_later_landings = ended.kept.get(f"{refs}/_trunk", "").startswith("later landings")
    is_scored = earlier.session.config["check"].get("score")
    if has_later_landings and not is_scored and (head := resolve(earlier.repo, f"{refs}/_trunk")):
        why = "they broke something, or had not been checked"
        found.insert(0, Leftover(earlier.delivered, head, "the landings past the green mark", why))
    if is_wanted and not found:
        raise UsageError(f"Run {earlier.folder.name} has no unlanded work under {refs}/.", "Leave out --unlanded.")
    return found
