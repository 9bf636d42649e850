from collections import Counter

from shoal.journal.events import Measured
from shoal.mechanisms.base import Mechanism, MergedSubmission
from shoal.mechanisms.generated import is_data, is_generated


class LineCount(Mechanism):
    """Counts the lines that each landing adds and removes, for the run's health."""

    order = 90

    def landed(self, merged: MergedSubmission) -> None:
        added, removed = Counter[str](), Counter[str]()
        for path, edit in merged.edits.items():
            if not self._context.is_doc(path) and not (is_generated(path, edit.new or edit.old) or is_data(path)):
                added.update(edit.added)
                removed.update(edit.removed)
        if added != removed:
            new, gone = (added - removed).total(), (removed - added).total()
            self._context.journal.add(Measured(key=merged.commit, added=new, removed=gone))
