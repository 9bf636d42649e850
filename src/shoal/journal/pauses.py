from shoal.journal.events import Paused, Unpaused
from shoal.journal.writer import Journal

USERS_PAUSE = "user"

_SAME_MOMENT_SECONDS = 60


class Pauses:
    """The record of a whole run's waits, by key, for views and hooks. Whoever pauses also holds the work back."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._until: dict[str, float | None] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._until

    def pause(self, key: str, reason: str, until: float | None = None) -> None:
        """Record a pause until a time in epoch seconds, or its session's end. A repeat counts only if that moved."""
        if key not in self._until or abs((until or 0) - (self._until[key] or 0)) >= _SAME_MOMENT_SECONDS:
            self._until[key] = until
            self._journal.add(Paused(key=key, reason=reason, until=until))

    def lift(self, key: str) -> None:
        if key in self._until:
            del self._until[key]
            self._journal.add(Unpaused(key=key))
