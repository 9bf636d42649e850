import asyncio
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.config.schema.run import ModelConfig
from shoal.core.conversation import Usage
from shoal.journal.events import Reserved, Settled
from shoal.journal.writer import Journal
from shoal.models.budget.claim import LEAST_OUTPUT, BudgetClaim
from shoal.models.budget.ledger import Ledger, Parked
from shoal.models.catalog import resolve_model


def claim(usd, tokens=1, role="worker", agent="a"):
    return BudgetClaim(agent, "key", role, "m", usd, tokens)


async def pause():
    for _ in range(3):
        await asyncio.sleep(0)


async def waiting(ledger, wanted):
    task = asyncio.create_task(ledger.reserve(wanted))
    await pause()
    return task


@pytest.fixture
def run(tmp_path):
    async def main(scenario, usd, tokens, hold_back):
        journal = Journal(tmp_path / "journal")
        await scenario(Ledger(journal, usd, tokens, hold_back))
        await journal.close()

    return lambda scenario, usd=1.0, tokens=None, hold_back=False: asyncio.run(main(scenario, usd, tokens, hold_back))


def test_a_waiter_that_may_fit_blocks_the_line_until_it_cannot(run):
    async def scenario(ledger):
        first, small = claim(0.6), claim(0.1)
        assert ledger.try_reserve(first)
        large = await waiting(ledger, claim(0.7, agent="large"))
        assert not ledger.try_reserve(small)
        behind = await waiting(ledger, small)
        assert (large.done(), behind.done(), ledger.parked) == (False, False, [])
        ledger.settle(first, 0.5, 1)
        await behind
        assert ledger.parked == [Parked("large", "m", 0.7, 1, "usd")]
        assert (ledger.in_flight, ledger.spent_usd, ledger.used_share) == (1, 0.5, 0.5)
        assert ledger.try_reserve(claim(0.02))
        large.cancel()
        await pause()
        assert ledger.parked == []

    run(scenario)


def test_only_a_merger_may_use_what_is_held_back(run):
    async def scenario(ledger):
        ledger.charge(claim(0.92, tokens=920), None)
        assert not ledger.try_reserve(claim(0.04))
        assert ledger.exceeded_cap(claim(None, tokens=31)) == "tokens"
        assert ledger.exceeded_cap(claim(0.03, tokens=30)) is None
        assert ledger.try_reserve(claim(0.08, tokens=80, role="merger"))

    run(scenario, tokens=1000, hold_back=True)


def test_what_is_held_back_does_not_end_a_run_that_has_a_tenth_of_its_cap_left(run):
    async def scenario(ledger):
        ledger.charge(claim(0.88), None)
        assert ledger.exceeded_cap(claim(0.13)) == "usd"
        assert ledger.try_reserve(claim(0.11))

    run(scenario, hold_back=True)


@given(st.lists(st.tuples(st.integers(0, 40_000), st.floats(0, 1)), min_size=1, max_size=25), st.booleans())
def test_claims_shrink_to_the_cap_and_one_is_refused_only_if_its_shortest_reply_cannot_fit(calls, hold_back):
    table = {"id": "ollama:m", "price": {"input": 5, "output": 25}, "context": 200_000, "max_output": 64_000}
    spec = resolve_model(ModelConfig(**table), {})

    async def main(path):
        journal = Journal(path)
        ledger = Ledger(journal, 2.0, None, hold_back)
        for size, share in calls:
            wanted, left = BudgetClaim.of(spec, "a", "key", "worker", size, ()), 2 - ledger.spent_usd
            if not ledger.try_reserve(wanted):
                assert left < 0.2 or spec.cost(Usage(size, LEAST_OUTPUT)) > left - 1e-9
                continue
            assert LEAST_OUTPUT <= wanted.output <= 64_000
            assert wanted.usd == pytest.approx(spec.cost(Usage(size, wanted.output)))
            ledger.settle(wanted, spec.cost(Usage(size, int(wanted.output * share))), 1)
            assert ledger.spent_usd <= 2
        await journal.close()

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder) / "journal"))


def test_outages_that_cost_every_call_in_flight_leave_most_of_what_was_left(run):
    async def scenario(ledger):
        lost = []
        for _ in range(3):
            flying = [each for each in (claim(0.5) for _ in range(40)) if ledger.try_reserve(each)]
            lost.append(len(flying))
            for each in flying:
                ledger.settle(each, each.usd, each.tokens)
        assert (lost, ledger.spent_usd) == ([10, 2, 2], 7)

    run(scenario, usd=10.0)


def test_free_calls_fit_a_cap_of_nothing(run):
    async def scenario(ledger):
        assert ledger.try_reserve(claim(0.0)) and ledger.try_reserve(claim(None))
        assert not ledger.try_reserve(claim(1e-9))
        assert ledger.used_share == 0

    run(scenario, usd=0.0)


def test_a_waiter_that_is_cancelled_as_it_is_granted_gives_the_money_back(run):
    async def scenario(ledger):
        first = claim(1.0)
        ledger.try_reserve(first)
        cancelled, behind = await waiting(ledger, claim(1.0)), await waiting(ledger, claim(1.0))
        ledger.release(first)
        cancelled.cancel()
        await behind
        assert (ledger.in_flight, ledger.spent_usd) == (1, 0)

    run(scenario)


def test_closing_lets_only_recorded_calls_finish(run):
    async def scenario(ledger):
        sent, unsent = claim(0.25), claim(0.25)
        assert ledger.try_reserve(sent) and ledger.try_reserve(unsent)
        await ledger.record(sent)
        waiter = await waiting(ledger, claim(0.1))
        ledger.close()
        late, drained = asyncio.create_task(ledger.record(unsent)), asyncio.create_task(ledger.drained())
        await pause()
        assert (ledger.in_flight, drained.done()) == (1, False)
        ledger.settle(sent, 0.1, 1)
        await drained
        assert not (waiter.done() or late.done() or ledger.try_reserve(claim(0.1)) or ledger.parked)

    run(scenario)


STEPS = st.tuples(
    st.sampled_from(["ask"] * 4 + ["send"] * 3 + ["settle"] * 2 + ["cancel", "crash"]),
    st.integers(1, 60),
    st.integers(0, 100),
)


@given(st.lists(STEPS, min_size=10, max_size=60), st.booleans())
def test_the_caps_hold_through_any_order_of_calls_cancellations_and_crashes(steps, hold_back):
    async def main(path):
        journal = Journal(path)
        ledger = Ledger(journal, 2.0, 300, hold_back)
        asked, sent, cents, tokens = {}, [], 0, 0
        for action, size, pick in steps:
            granted = [each for each, task in asked.items() if task.done()]
            if action == "ask":
                wanted = claim(size / 100, pick + 1, "merger" if pick % 5 == 0 else "worker")
                asked[wanted] = asyncio.create_task(ledger.reserve(wanted))
            elif action == "send" and granted:
                sent.append(granted[pick % len(granted)])
                del asked[sent[-1]]
                await ledger.record(sent[-1])
            elif action == "settle" and sent:
                done = sent.pop(pick % len(sent))
                used = min(size, round(done.usd * 100)), min(size, done.tokens)
                ledger.settle(done, used[0] / 100, used[1])
                cents, tokens = cents + used[0], tokens + used[1]
            elif action == "cancel" and asked:
                gone = list(asked)[pick % len(asked)]
                if not asked.pop(gone).cancel():
                    ledger.release(gone)
            elif action == "crash":
                await journal.close()
                journal = Journal(path)
                ledger = Ledger(journal, 2.0, 300, hold_back)
                cents += sum(round(each.usd * 100) for each in sent)
                tokens += sum(each.tokens for each in sent)
                asked, sent = {}, []
            await pause()

            open_claims = sent + [each for each, task in asked.items() if task.done()]
            held = sum(round(each.usd * 100) for each in open_claims), sum(each.tokens for each in open_claims)
            assert (ledger.spent_usd, ledger.spent_tokens, ledger.in_flight) == (cents / 100, tokens, len(open_claims))
            assert cents + held[0] <= 200 and tokens + held[1] <= 300

            def room(each, cents=cents, tokens=tokens):
                needs = ((200, cents, round(each.usd * 100)), (300, tokens, each.tokens))
                kept = 0.05 if hold_back and each.role != "merger" else 0
                for cap, spent, need in needs:
                    rest = cap - spent
                    yield need, max(rest - cap * kept, min(rest, need) if rest >= 2 * cap * kept else 0)

            waiters = [each for each, task in asked.items() if not task.done()]
            hopeful = [each for each in waiters if all(need <= left for need, left in room(each) if need)]
            assert len(ledger.parked) == len(waiters) - len(hopeful)
            for each in hopeful[:1]:
                assert any(
                    taken and (taken + need) * 4 > left for taken, (need, left) in zip(held, room(each), strict=True)
                )
        await journal.flush()
        numbers = [event.number for event in journal.events(Reserved)]
        assert len(set(numbers)) == len(numbers) and {e.number for e in journal.events(Settled)} <= set(numbers)
        await journal.close()

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "journal")))
