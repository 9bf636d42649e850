"""Counting the lines that each landing adds and removes, for the run's health."""

from collections import Counter

from shoal.coherence.generated import is_data, is_generated
from shoal.coherence.mechanism import Arrival, Mechanism
from shoal.journal.events import Measured


class LineCount(Mechanism):
    def landed(self, arrival: Arrival) -> None:
        added, removed = Counter[str](), Counter[str]()
        for path, edit in arrival.edits.items():
            if not self._commons.is_doc(path) and not (is_generated(path, edit.new or edit.old) or is_data(path)):
                added.update(edit.added)
                removed.update(edit.removed)
        if added != removed:
            new, gone = (added - removed).total(), (removed - added).total()
            self._commons.journal.add(Measured(key=arrival.commit, added=new, removed=gone))
