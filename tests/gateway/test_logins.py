import asyncio
import time

import pytest

from shoal.core.conversation import Usage
from shoal.core.errors import AgentError, RunError
from shoal.core.work import Ceiling
from shoal.journal.events import Paused, Unpaused
from tests.gateway.rig import gateway, player


def charged(folder, spec, *reports, **caps):
    async def main():
        async with gateway(folder, spec, **caps) as rig:
            return [await rig.provider.charge("k", *report) for report in reports], rig.spend().total

    return asyncio.run(main())


def test_unknown_is_not_zero(tmp_path):
    _, total = charged(tmp_path, player("codex", login=True), (Usage(10, 5), None), (None, None), (Usage(-9), -1.0))
    assert (total.usd, total.tokens, total.calls, total.uncounted_calls) == (None, 15, 3, 2)


def test_a_price_comes_before_the_programs_own_dollars(tmp_path):
    spec = player("m", {"m": {"id": "claude", "price": {"input": 1, "output": 4}}}, login=True)
    assert charged(tmp_path, spec, (Usage(1_000_000, 500_000), 99.0))[1].usd == 3


def test_a_spent_cap_parks_the_next_start_also_after_a_resume(tmp_path):
    spec = player("claude", login=True)
    assert charged(tmp_path, spec, (Usage(1), 0.6), (Usage(1), 0.6), usd=1)[0] == [True, False]

    async def parked(usd):
        async with gateway(tmp_path, spec, usd=usd) as rig:
            start = asyncio.create_task(rig.provider.await_room("k"))
            await asyncio.sleep(0)
            return start.done(), [call.cap for call in rig.ledger.parked]

    assert asyncio.run(parked(1)) == (False, ["usd"])
    assert asyncio.run(parked(2)) == (True, [])


def test_a_spent_ceiling_ends_the_task(tmp_path):
    async def main():
        async with gateway(tmp_path, player("claude", login=True), ceilings=(Ceiling("part", 0.5),)) as rig:
            assert not await rig.provider.charge("k", Usage(1), 0.6)
            await rig.provider.await_room("k")

    with pytest.raises(AgentError, match="ceiling"):
        asyncio.run(main())


def test_a_spent_subscription_pauses_the_run_or_ends_it(tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.programs.gateway.subscriptions.PROBE_SECONDS", 0.02)
    monkeypatch.setattr("shoal.models.pacing.outage_deadline.WITHOUT_TIME_LIMIT", 0.03)

    async def main():
        async with gateway(tmp_path, player("claude", login=True), outage=None) as rig:
            await rig.provider.wait_out("Limit", None)
            with pytest.raises(RunError, match="claude is spent"):
                await rig.provider.wait_out("Limit", None)
            rig.caller.outage_deadline.end_in(600)
            await rig.provider.wait_out("Limit", time.time() + 0.05)
            with pytest.raises(RunError, match="spent until"):
                await rig.provider.wait_out("Limit", time.time() + 3600)
            await rig.journal.flush()
            return [type(event) for event in rig.journal.events(Paused, Unpaused)]

    assert asyncio.run(main()) == [Paused, Unpaused] * 2
