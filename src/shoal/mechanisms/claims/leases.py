"""Claims on work, as leases: one holder at a time, renewed by the harness, and lost by a holder that falls silent."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from shoal.journal import events as e
from shoal.journal.pauses import USERS_PAUSE
from shoal.journal.writer import Journal


class Leases:
    """A lease is on some things, such as tests, each named by a string. It is known by the event that granted it."""

    def __init__(self, journal: Journal, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.live: dict[str, e.Claimed] = {}
        self.holders: dict[str, e.Claimed] = {}
        """The live lease on each thing."""
        self.granted: dict[str, e.Claimed] = {}
        self.newest: dict[str, e.Claimed] = {}
        """The last lease on each thing, live or not."""
        self._journal, self._seconds, self._clock = journal, seconds, clock
        self._by_task: defaultdict[str, list[e.Claimed]] = defaultdict(list)
        self._lapsed: set[str] = set()
        self._paused_at: float | None = None
        self._deadlines: dict[str, float] = {}
        """When each agent's leases run out. It is not stored, so time while stopped counts against nobody."""
        for event in journal.events(e.Claimed, e.ClaimEnded):
            self._apply(event)
        journal.listeners.extend((self._renew, self._follow_pause))

    def rival(self, things: Iterable[str]) -> e.Claimed | None:
        return next((self.holders[thing] for thing in things if thing in self.holders), None)

    def grant(self, lease: e.Claimed) -> bool:
        """False if another has any of its things. A repeat under the same key changes nothing."""
        if lease.key not in self.granted and not self.rival(lease.things):
            self._record(lease)
        return lease.key in self.granted

    def end(self, lease: e.Claimed, how: e.ClaimEnding, why: str = "", commit: str = "") -> None:
        if lease.key in self.live:
            self._record(
                e.ClaimEnded(key=lease.key, agent=lease.agent, name=lease.name, how=how, why=why, commit=commit)
            )

    def held_by(self, task: str) -> list[e.Claimed]:
        return [lease for lease in self._by_task.get(task, ()) if lease.key in self.live]

    def lapsed(self, task: str) -> list[e.Claimed]:
        """A task's lapsed leases that it has not taken again."""
        leases = (lease for lease in self._by_task.get(task, ()) if lease.key in self._lapsed)
        return [
            lease
            for lease in leases
            if any(self.newest[thing].task != task or self.newest[thing] is lease for thing in lease.things)
        ]

    def successor(self, lease: e.Claimed) -> e.Claimed | None:
        """A lease that another task has been given since, on any of the same things."""
        return next((self.newest[thing] for thing in lease.things if self.newest[thing].task != lease.task), None)

    def expire(self) -> Collection[e.Claimed]:
        now = self._now()
        overdue = [lease for lease in self.live.values() if self._deadlines[lease.agent] <= now]
        for lease in overdue:
            self.end(lease, "lapsed", f"its model was silent for {self._seconds:g} s")
        return overdue

    def _now(self) -> float:
        return self._clock() if self._paused_at is None else self._paused_at

    def _follow_pause(self, event: e.Event) -> None:
        if isinstance(event, e.Paused | e.Unpaused) and event.key == USERS_PAUSE:
            lasted = self._clock() - self._now()
            self._deadlines = {agent: deadline + lasted for agent, deadline in self._deadlines.items()}
            self._paused_at = self._clock() if isinstance(event, e.Paused) else None

    def _renew(self, event: e.Event) -> None:
        """The clock runs only while the holder waits for its model. A command or a queue has limits of its own."""
        if (deadline := self._deadlines.get(event.agent)) is None:
            return
        # A program's replies are not in the journal, but what they cost is.
        has_replied = isinstance(event, e.Replied | e.ProgramEvent) or (isinstance(event, e.Settled) and event.usage)
        if has_replied or (isinstance(event, e.Waiting) and event.on != "retry"):
            self._deadlines[event.agent] = math.inf
        elif isinstance(event, e.Reserved) and deadline == math.inf:
            self._deadlines[event.agent] = self._now() + self._seconds

    def _record(self, event: e.Event) -> None:
        self._apply(event)
        self._journal.add(event)

    def _apply(self, event: e.Event) -> None:
        if isinstance(event, e.Claimed):
            self.granted[event.key] = self.live[event.key] = event
            self._by_task[event.task].append(event)
            self._deadlines[event.agent] = math.inf
            for table in (self.holders, self.newest):
                table.update(dict.fromkeys(event.things, event))
        elif isinstance(event, e.ClaimEnded):
            for thing in self.live.pop(event.key).things:
                del self.holders[thing]
            if event.how == "lapsed":
                self._lapsed.add(event.key)
