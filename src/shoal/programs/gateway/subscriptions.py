import asyncio
import time

from shoal.core.durations import moment
from shoal.core.errors import RunError
from shoal.journal.pauses import Pauses
from shoal.models.catalog import ModelSpec
from shoal.models.pacing.outage_deadline import OutageDeadline
from shoal.models.pacing.outages import LASTING_SECONDS

PROBE_SECONDS = 15 * 60.0
"""The time between starts of a program whose subscription is spent until nobody knows when."""


class Subscriptions:
    """Waits for the spent subscriptions of programs that run under their own login."""

    def __init__(self, deadline: OutageDeadline, pauses: Pauses) -> None:
        self._deadline, self._pauses = deadline, pauses
        self._spent: dict[str, tuple[float, float]] = {}
        """For each program, when it was first found spent, and when the last wait for it ended."""

    async def wait_out(self, spec: ModelSpec, reason: str, until: float | None) -> None:
        assert spec.program
        name, now, left = spec.program.name, time.time(), self._deadline.time_left
        until = until if until and until > now else None
        wait = until - now if until else PROBE_SECONDS
        since, tried = self._spent.get(name, (now, now))
        since = since if now - tried < LASTING_SECONDS else now  # It has worked in between.
        if wait >= left if left is not None else now + wait - since > self._deadline.without_time_limit:
            raise RunError(
                f"The subscription of {name} is spent{f' until {moment(until)}' if until else ''} ({reason}).",
                f"Resume {'then' if until else 'when it has been reset'}, or now with another model. "
                f"With {'a longer ' if left is not None else ''}--time, Shoal waits longer.",
            )
        self._spent[name] = since, now + wait
        self._pauses.pause(key := f"login/{name}", f"The subscription of {name} is spent ({reason}).", until)
        await asyncio.sleep(wait)
        self._pauses.lift(key)
