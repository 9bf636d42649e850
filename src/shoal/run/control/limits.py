import asyncio
import shutil
import time

from shoal.core.durations import duration
from shoal.core.errors import RunError
from shoal.journal.events import CallReturned, CallStarted, Event, Paused, Reserved, Stalled, Unpaused, Waiting
from shoal.journal.folds.progress import Progress
from shoal.journal.folds.working_time import WorkingTime
from shoal.journal.pauses import USERS_PAUSE
from shoal.run.control.handler import SteeringHandler
from shoal.run.modes.base import Ending
from shoal.run.scheduler import AgentScheduler
from shoal.run.wiring import RunServices

_TICK = 0.25
_QUIET_TICKS = 2
_LEAST_FREE_BYTES = 16 * 2**20
_ON_OTHERS = ("place", "agents", "landing", "merger", "ceiling", "split", "review")


class LimitMonitor:
    """Watches a live run for the user's requests and for the limits that end it."""

    def __init__(
        self, services: RunServices, progress: Progress, steering_handler: SteeringHandler, waited: float
    ) -> None:
        """`progress` is kept up to date by another. It lacks the seconds `waited` before the session began."""
        self._services = services
        self._steering_handler = steering_handler
        self._progress = progress
        # The limit goes by the monotonic clock, so that a machine's sleep does not use it up.
        self._time = WorkingTime(progress.elapsed + waited, time.monotonic(), progress.is_paused)
        self._tell_time_left()
        self._waiting_on_others: set[str] = set()
        self._quiet = 0
        services.journal.listeners.append(self._observe)

    def time_used(self) -> float:
        limit = self._services.plan.config.time
        return self._seconds_worked() / limit if limit else 0.0

    def seconds_left(self, grace: float) -> float | None:
        """The time until `grace` seconds past the time limit, if there is one."""
        limit = self._services.plan.config.time
        return max(0.0, limit + grace - self._seconds_worked()) if limit else None

    async def watch(self, scheduler: AgentScheduler) -> Ending:
        while True:
            self._steering_handler.take_requests()
            self._require_disk()
            if not self._time.is_paused and (ending := self._limit_reached(scheduler)):
                return ending
            await asyncio.sleep(_TICK)

    def _limit_reached(self, scheduler: AgentScheduler) -> Ending | None:
        if self.time_used() >= 1:
            waits = (f"It was paused: {pause.reason}" for pause in self._progress.pauses.values())
            return Ending("time", " ".join(["The time limit was reached.", *waits]))
        if reason := self._stall():
            return Ending("stopped", reason)
        if reason := self._services.turns.shortage():
            return Ending("budget", reason)
        self._quiet += 1
        if self._quiet > _QUIET_TICKS and (reason := self._starvation(scheduler)):
            return Ending("budget", reason)
        return None

    def _seconds_worked(self) -> float:
        return self._time.elapsed_at(time.monotonic())

    def _tell_time_left(self) -> None:
        if limit := self._services.plan.config.time:
            self._services.caller.outage_deadline.end_in(limit - self._seconds_worked())

    def _observe(self, event: Event) -> None:
        self._quiet = 0
        if isinstance(event, Waiting) and event.on in _ON_OTHERS:
            self._waiting_on_others.add(event.agent)
        elif isinstance(event, Waiting | Reserved | CallStarted | CallReturned):
            self._waiting_on_others.discard(event.agent)
        elif isinstance(event, Paused | Unpaused) and event.key == USERS_PAUSE:
            self._time.count_time(event, time.monotonic())
            self._tell_time_left()

    def _stall(self) -> str:
        """Say once that the run has stalled. Returns why that ends it, if the user has asked for that."""
        stall, progress = self._services.plan.config.stall, self._progress
        idle = progress.idle_at(time.time())
        if idle < stall.after or progress.stall_clock.stalled:
            return ""
        self._services.journal.add(Stalled(seconds=idle))
        return f"The run made no progress for {duration(idle)} of work, and stall.stop is set." if stall.stop else ""

    def _starvation(self, scheduler: AgentScheduler) -> str:
        """Why the cap ends the run: some call can never fit, and nobody can do anything else."""
        services = self._services
        if (
            services.ledger.in_flight
            or (services.judge and services.judge.busy)
            or not (parked := services.ledger.parked)
        ):
            return ""
        blocked = self._waiting_on_others | {call.agent for call in parked}
        if not blocked.issuperset(scheduler.at_work):
            return ""
        call = min(parked, key=lambda call: (call.usd or 0, call.tokens))
        if call.cap == "tokens":
            return f"The token limit leaves no room for another call, which may take up to {call.tokens:,} tokens."
        return f"The budget leaves no room for another call, which may cost up to ${call.usd:.4f}."

    def _require_disk(self) -> None:
        if self._services.journal.failure:
            raise self._services.journal.failure
        # Stopping a little early leaves room to save the work.
        if shutil.disk_usage(self._services.folder.path).free < _LEAST_FREE_BYTES:
            raise RunError(
                f"The disk that holds {self._services.folder.home} is full.", "Free some space, then resume."
            )
