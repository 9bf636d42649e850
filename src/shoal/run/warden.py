"""Watching a live run for the user's requests and for the limits that end it."""

import asyncio
import shutil
import time

from shoal.core.errors import RunError
from shoal.core.moments import duration
from shoal.journal.events import CallReturned, CallStarted, Event, Paused, Reserved, Stalled, Unpaused, Waiting
from shoal.journal.pauses import USERS_PAUSE
from shoal.journal.progress import Progress
from shoal.run.engine import Engine
from shoal.run.helm import Helm
from shoal.run.outcome import Ending
from shoal.run.staff import Staff

_TICK = 0.25
_QUIET_TICKS = 2
_LEAST_FREE_BYTES = 16 * 2**20
_ON_OTHERS = ("place", "agents", "landing", "merger", "ceiling", "split", "review")


class Warden:
    def __init__(self, engine: Engine, progress: Progress, helm: Helm, waited: float) -> None:
        """`progress` is kept up to date by another. It lacks the seconds `waited` before the session began."""
        self._engine = engine
        self._helm = helm
        self._progress = progress
        self._began = time.monotonic() - progress.elapsed - waited
        self._paused_at = time.monotonic() if engine.caller.brakes.is_paused else None
        self._tell_time_left()
        self._waiting_on_others: set[str] = set()
        self._quiet = 0
        engine.journal.listeners.append(self._observe)

    def time_used(self) -> float:
        limit = self._engine.plan.config.time
        return self._seconds_worked() / limit if limit else 0.0

    def seconds_left(self, grace: float) -> float | None:
        """Until `grace` seconds past the time limit, if there is one."""
        limit = self._engine.plan.config.time
        return max(0.0, limit + grace - self._seconds_worked()) if limit else None

    async def watch(self, staff: Staff) -> Ending:
        while True:
            self._helm.take_requests()
            self._require_disk()
            if self._paused_at is None and (ending := self._limit_reached(staff)):
                return ending
            await asyncio.sleep(_TICK)

    def _limit_reached(self, staff: Staff) -> Ending | None:
        if self.time_used() >= 1:
            waits = (f"It was paused: {pause.reason}" for pause in self._progress.pauses.values())
            return Ending("time", " ".join(["The time limit was reached.", *waits]))
        if reason := self._stall():
            return Ending("stopped", reason)
        if reason := self._engine.turns.shortage():
            return Ending("budget", reason)
        self._quiet += 1
        if self._quiet > _QUIET_TICKS and (reason := self._starvation(staff)):
            return Ending("budget", reason)
        return None

    def _seconds_worked(self) -> float:
        return (self._paused_at or time.monotonic()) - self._began

    def _tell_time_left(self) -> None:
        if limit := self._engine.plan.config.time:
            self._engine.caller.patience.end_in(limit - self._seconds_worked())

    def _observe(self, event: Event) -> None:
        self._quiet = 0
        if isinstance(event, Waiting) and event.on in _ON_OTHERS:
            self._waiting_on_others.add(event.agent)
        elif isinstance(event, Waiting | Reserved | CallStarted | CallReturned):
            self._waiting_on_others.discard(event.agent)
        elif isinstance(event, Paused | Unpaused) and event.key == USERS_PAUSE:
            self._began = time.monotonic() - self._seconds_worked()
            self._paused_at = time.monotonic() if isinstance(event, Paused) else None
            self._tell_time_left()

    def _stall(self) -> str:
        """Say once that the run has stalled. Returns why that ends it, if the user has asked for that."""
        stall, progress = self._engine.plan.config.stall, self._progress
        idle = progress.idle_at(time.time())
        if idle < stall.after or progress.headway.stalled:
            return ""
        self._engine.journal.add(Stalled(seconds=idle))
        return f"The run made no progress for {duration(idle)} of work, and stall.stop is set." if stall.stop else ""

    def _starvation(self, staff: Staff) -> str:
        """Why the cap ends the run: some call can never fit, and nobody can do anything else."""
        engine = self._engine
        if engine.ledger.in_flight or (engine.judge and engine.judge.busy) or not (parked := engine.ledger.parked):
            return ""
        blocked = self._waiting_on_others | {call.agent for call in parked}
        if not blocked.issuperset(staff.at_work):
            return ""
        call = min(parked, key=lambda call: (call.usd or 0, call.tokens))
        if call.cap == "tokens":
            return f"The token limit leaves no room for another call, which may take up to {call.tokens:,} tokens."
        return f"The budget leaves no room for another call, which may cost up to ${call.usd:.4f}."

    def _require_disk(self) -> None:
        if self._engine.journal.failure:
            raise self._engine.journal.failure
        # Stopping a little early leaves room to save the work.
        if shutil.disk_usage(self._engine.folder.path).free < _LEAST_FREE_BYTES:
            raise RunError(f"The disk that holds {self._engine.folder.home} is full.", "Free some space, then resume.")
