from dataclasses import dataclass

from shoal.journal.events import Event, Paused, SessionStarted, Unpaused
from shoal.journal.pauses import USERS_PAUSE


@dataclass
class WorkingTime:
    """How long a run has worked, as a fold. The user's pauses and the time between sessions do not count."""

    elapsed: float = 0.0
    """Working seconds of all sessions, up to the latest event."""
    clock: float | None = None
    """The time of the latest event, while a session lives."""
    is_paused: bool = False

    def elapsed_at(self, now: float) -> float:
        """`elapsed`, with the time since the latest event if the session lives and the user has not paused it."""
        return self.elapsed + (0.0 if self.clock is None or self.is_paused else max(0.0, now - self.clock))

    def count_time(self, event: Event, now: float) -> None:
        """Take in an event that happened at `now`, on whichever clock the caller goes by."""
        if isinstance(event, SessionStarted):
            self.clock, self.is_paused = now, False
        elif self.clock is not None and now > self.clock:
            self.elapsed, self.clock = self.elapsed_at(now), now
        if event.key == USERS_PAUSE and isinstance(event, Paused | Unpaused):
            self.is_paused = isinstance(event, Paused)
