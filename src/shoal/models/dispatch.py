"""The one path of every call to a model: paced, reserved, retried and settled."""

import asyncio
import resource
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TypeVar

from shoal.core.conversation import Usage
from shoal.core.errors import ShoalError
from shoal.journal.events import Wait, Waiting
from shoal.journal.pauses import Pauses
from shoal.journal.writer import Journal
from shoal.models.brakes import Brakes
from shoal.models.catalog import ModelSpec
from shoal.models.claim import Claim
from shoal.models.failures import CallError
from shoal.models.ledger import Ledger
from shoal.models.limiter import Limiter, Place
from shoal.models.money import UNITS_A_DOLLAR
from shoal.models.outages import Outages, Patience
from shoal.models.retries import Retries

T = TypeVar("T")
Attempt = Callable[[int], Awaitable[tuple[T, Usage | None]]]
"""Asks once for a reply of at most so many tokens. It gives the reply and its usage, or raises `CallError`."""

_OTHER_FILES = 256
"""Open files that are left for workspaces and the journal. Commands have a quarter of the limit."""


class Dispatch:
    def __init__(
        self,
        journal: Journal,
        ledger: Ledger,
        specs: Collection[ModelSpec],
        clients: int,
        patience: Patience,
        pauses: Pauses,
        brakes: Brakes,
    ) -> None:
        """`clients` is how many keep connections of their own."""
        self.journal, self.ledger, self.patience = journal, ledger, patience
        self._brakes = brakes
        self._limiters: dict[str, Limiter] = {}
        sockets = _sockets_for_each(clients)
        for endpoint in {spec.endpoint for spec in specs}:
            sharing = [spec for spec in specs if spec.endpoint == endpoint]
            self._limiters[endpoint] = Limiter(
                _lowest([sockets, *(spec.concurrency for spec in sharing)]),
                _lowest(spec.requests_per_minute for spec in sharing),
            )
        self._outages = {
            endpoint: Outages(endpoint, limiter, self.patience, pauses) for endpoint, limiter in self._limiters.items()
        }

    async def call(self, spec: ModelSpec, worst_case: Claim, attempt: Attempt[T]) -> tuple[T, Usage | None]:
        """A call that the caps rule out waits for a higher cap. Of `CallError`s, only a rejection is raised."""
        async with self._brakes.interruptible(worst_case.agent):
            return await self._call(spec, worst_case, attempt)

    async def _call(self, spec: ModelSpec, worst_case: Claim, attempt: Attempt[T]) -> tuple[T, Usage | None]:
        retries = Retries(spec, self.patience.for_outage)
        while True:
            claim = replace(worst_case)
            await self._brakes.clearance(claim.agent, claim.key)
            if claim.ceilings:  # They may grow with the cap, so they are not held against a call that it rules out.
                await self._await_cap(claim, self._why_not_granted(claim))
            try:
                async with self._under_ceilings(claim):
                    return await self._attempt(spec, claim, attempt)
            except CallError as error:
                if error.kind == "rejected":
                    raise
                failure = error
            delay = retries.delay_after(failure)
            if delay and not self._limiters[spec.endpoint].is_probing:  # Then the limiter waits, for everyone.
                self._note_wait(claim, "retry", f"{spec.id}: {failure.detail}")
                await asyncio.sleep(delay)

    async def await_room(self, claim: Claim) -> None:
        """Wait as a call would, and then reserve nothing."""
        async with self._brakes.interruptible(claim.agent), self._under_ceilings(claim):
            await self._await_cap(claim, "the cap is spent")
            await self._brakes.clearance(claim.agent, claim.key)

    async def _await_cap(self, claim: Claim, why: str) -> None:
        if self.ledger.closed or self.ledger.exceeded_cap(claim):
            if not self.ledger.closed:
                self._note_wait(claim, "budget", why)
            await self.ledger.reserve(claim)
            self.ledger.release(claim)

    def _under_ceilings(self, claim: Claim) -> AbstractAsyncContextManager[None]:
        # A call that the run's own cap rules out is parked, to go on if the user raises the cap.
        if not claim.ceilings or self.ledger.exceeded_cap(claim):
            return nullcontext()
        waiting = partial(self._note_wait, claim, "ceiling", "calls in flight have reserved the rest of it")
        return self.ledger.ceilings.holding(claim, waiting)

    async def _attempt(self, spec: ModelSpec, claim: Claim, attempt: Attempt[T]) -> tuple[T, Usage | None]:
        limiter = self._limiters[spec.endpoint]
        place = await self._admit(limiter, claim)
        try:
            if not self.ledger.try_reserve(claim):
                # A call that waits for money must not keep cheaper calls, or a merger, from the endpoint.
                limiter.release(place, used=False)
                if not self.ledger.closed:
                    self._note_wait(claim, "budget", self._why_not_granted(claim))
                await self.ledger.reserve(claim)
                place = await self._admit(limiter, claim, first=True)
            await self._brakes.clearance(claim.agent, claim.key)
            with self._brakes.shielded(claim.agent):
                await self.ledger.record(claim)
                limiter.check()
                return await self._send(spec, claim, attempt, place)
        except CallError as error:
            # Before the place passes to the next in line, which must not be sent to a dead endpoint.
            if fatal := self._outages[spec.endpoint].failed(spec, error):
                limiter.fail(fatal)
                raise fatal from None
            raise
        finally:
            self.ledger.release(claim)
            limiter.release(place)

    async def _send(self, spec: ModelSpec, claim: Claim, attempt: Attempt[T], place: Place) -> tuple[T, Usage | None]:
        """Make the request and settle its claim, unless it is certain to have cost nothing."""
        limiter = self._limiters[spec.endpoint]
        try:
            reply, usage = await attempt(claim.output)
        except CallError as error:
            if error.billed:
                self.ledger.settle(claim, claim.usd, claim.tokens)
            if error.kind == "rate limit":
                limiter.throttled(place, error.retry_after)
            raise
        except ShoalError:
            raise  # A local model's own refusal.
        except BaseException:
            self.ledger.settle(claim, claim.usd, claim.tokens)
            raise
        limiter.succeeded()
        self._outages[spec.endpoint].answered()
        if usage:
            self.ledger.settle(claim, spec.cost(usage), usage.input + usage.output, usage)
        else:
            self.ledger.settle(claim, claim.usd, claim.tokens)
        return reply, usage

    async def _admit(self, limiter: Limiter, claim: Claim, *, first: bool = False) -> Place:
        if place := limiter.try_admit():
            return place
        self._note_wait(
            claim, "provider" if limiter.is_probing else "rate limit", f"{claim.model}: {limiter.describe()}"
        )
        return await limiter.admit(first=first)

    def _note_wait(self, claim: Claim, on: Wait, detail: str) -> None:
        self.journal.add(Waiting(agent=claim.agent, key=claim.key, on=on, detail=detail))

    def _why_not_granted(self, claim: Claim) -> str:
        match self.ledger.exceeded_cap(claim):
            case "usd":
                return f"the next call could cost ${claim.least_units / UNITS_A_DOLLAR:.4f}, which is more than is left"
            case "tokens":
                return f"the next call could take {claim.least_tokens:,} tokens, which is more than is left"
        return "calls in flight have reserved the rest of the cap"


def _sockets_for_each(clients: int) -> int:
    """A call holds a socket, which its client keeps for the next. Too few of them should slow a run, not end it."""
    most, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, max(most - most // 4 - _OTHER_FILES, most // 4) // max(1, clients))


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)
