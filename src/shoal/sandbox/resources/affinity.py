import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shoal.sandbox.process.watchdog import descendants_of, threads_of

_MOST_PROCESSES = 100_000


class Affinity:
    """The processors that a command may use now, to which all its threads are kept."""

    def __init__(self) -> None:
        self.tops: set[int] = set()
        """The processes that all the command's others descend from."""
        self._processors: frozenset[int] = frozenset()
        """Empty in a run where nobody asks for cores."""

    def move_to(self, processors: frozenset[int]) -> None:
        before, self._processors = self._processors, processors
        if processors != before:
            self.enforce(before)

    def enforce(self, before: frozenset[int] = frozenset()) -> None:
        """Move all threads. Each keeps a narrower choice of its own, and one born meanwhile is caught next time."""
        allowed = self._processors
        for top in self.tops if allowed else ():
            for process in (top, *descendants_of(top, _MOST_PROCESSES)):
                for thread in map(int, threads_of(process)):
                    with suppress(OSError):  # It has ended, or was started through sudo.
                        now = os.sched_getaffinity(thread)
                        if now != (wanted := allowed if now == before else now & allowed or allowed):
                            os.sched_setaffinity(thread, wanted)

    @contextmanager
    def inherited(self) -> Iterator[None]:
        """A process that this thread starts meanwhile is in its place from its first instruction."""
        if not self._processors:
            yield
            return
        own = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self._processors)
        try:
            yield
        finally:
            os.sched_setaffinity(0, own)
