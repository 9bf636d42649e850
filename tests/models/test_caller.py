import asyncio
import sys
import threading
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from shoal.config.schema.run import ModelConfig
from shoal.core.conversation import Prompt, Reply, Request, Usage
from shoal.core.errors import AgentError, ContextOverflowError, RunError
from shoal.journal.events import Replied, Reserved, Settled, Waiting
from shoal.journal.reader import JournalReader
from shoal.journal.writer import Journal
from shoal.models.budget.ledger import Ledger
from shoal.models.caller import PROBE_TEXT, Caller
from shoal.models.catalog import resolve_model
from tests.support.server import KEY, ModelServer, drop, garbled, hang, http_error, quota_spent, say

WORST = (100 * 1 + 1000 * 4) / 1e6
WORST_PROBE = (100 * 1 + 16 * 4) / 1e6


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._FIRST_DELAY", 0.005)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def table(server, api="chat", **extra):
    return server.model_table(api, "scripted", max_output=1000, **extra)


@asynccontextmanager
async def session(path, usd=None, outage=60, key=KEY, **tables):
    journal = Journal(path)
    ledger = Ledger(journal, usd, None, False)
    specs = {role: resolve_model(ModelConfig(**each), {"TEST_KEY": key}) for role, each in tables.items()}
    caller = Caller(journal, ledger, specs, outage)
    await caller.prepare()

    def ask(agent="a", role="worker", bound=100, aside=False):
        request = Request("", [Prompt(agent)])
        call = caller.complete(
            key=f"{agent}/1", agent=agent, role=role, request=request, input_bound=bound, aside=aside
        )
        return asyncio.create_task(call)

    try:
        yield SimpleNamespace(ask=ask, ledger=ledger, journal=journal)
    finally:
        await caller.close()
        await journal.close()


def outcomes(path, agents=("a",), **settings):
    async def main():
        async with session(path, **settings) as run:
            results = await asyncio.gather(*map(run.ask, agents), return_exceptions=True)
            assert run.ledger.in_flight == 0
            return results

    return asyncio.run(main())


def events(path, *kinds):
    with JournalReader(path) as reader:
        return list(reader.events(*kinds))


def charges(path):
    return [event.usd for event in events(path, Settled)]


def in_turn(*answers):
    server = ModelServer(lambda turn: answers[min(len(server.turns), len(answers)) - 1])
    server.scripts_probes = True
    return server


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def test_the_reservation_is_durable_before_the_request_and_the_reply_is_journalled_with_its_cost(path):
    async def main():
        async with session(path, worker=table(server)) as run:
            reply = await run.ask(aside=True)
            await run.journal.flush()
            return reply, events(path)

    with ModelServer(lambda turn: say(" ".join(type(event).__name__ for event in events(path)))) as server:
        reply, (reserved, settled, replied) = asyncio.run(main())
    assert reply.text == "Reserved"
    assert (reserved.usd, reserved.tokens, reserved.role, reserved.model) == (WORST, 1100, "worker", "openai:scripted")
    assert (settled.number, settled.usd, settled.usage) == (reserved.number, server.dollars(), reply.usage)
    assert (replied.agent, replied.key, replied.reply, replied.aside) == ("a", "a/1", reply, True)


@pytest.mark.parametrize("usage", [True, False])
@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_the_servers_own_bill_stays_under_the_cap(path, api, usage):
    async def main():
        async with session(path, usd=0.05, worker=table(server, api)) as run:
            tasks = [run.ask(f"a{number}") for number in range(20)]
            await until(lambda: len(run.ledger.parked) + sum(task.done() for task in tasks) == 20)
            assert run.ledger.in_flight == 0
            return run.ledger.spent_usd

    with ModelServer(lambda turn: say("x").with_(output_tokens=1000, usage=usage)) as server:
        spent = asyncio.run(main())
    assert len(server.turns) == 12
    assert server.dollars() <= spent <= 0.05
    assert spent == pytest.approx(server.dollars() if usage else 12 * WORST)
    assert {event.on for event in events(path, Waiting)} == {"budget"}


def test_a_call_that_waits_for_money_holds_no_place_at_the_endpoint(path):
    async def main():
        async with session(path, usd=0.01, worker=table(server, concurrency=1)) as run:
            dear = run.ask("dear", bound=10**6)
            await run.ask("cheap")
            assert not dear.done() and [each.agent for each in run.ledger.parked] == ["dear"]

    with in_turn(say("x")) as server:
        asyncio.run(main())
    assert [event.agent for event in events(path, Reserved)] == ["cheap"]


def test_models_at_one_endpoint_share_its_lowest_limit(path):
    pair = threading.Barrier(2, timeout=60)

    async def main():
        async with session(path, worker=table(server, concurrency=5), lead=table(server, concurrency=2)) as run:
            await asyncio.gather(*(run.ask(f"a{number}") for number in range(8)))

    with ModelServer(lambda turn: say(str(pair.wait()))) as server:
        asyncio.run(main())
    assert server.peak_concurrency == 2
    assert [event.on for event in events(path, Waiting)] == ["rate limit"] * 6


def test_a_cancelled_call_stays_charged(path):
    async def main():
        async with session(path, worker=table(server)) as run:
            task = run.ask()
            await until(lambda: server.turns)
            task.cancel()
            await run.ledger.drained()

    with in_turn(hang()) as server:
        asyncio.run(main())
    assert charges(path) == [WORST] and not events(path, Replied)


def test_only_attempts_that_may_be_billed_are_charged(path):
    with in_turn(http_error(500), http_error(429), drop(), http_error(529), garbled(), say("At last.")) as server:
        (reply,) = outcomes(path, worker=table(server))
    assert reply.text == "At last."
    assert charges(path)[:5] == [0, 0, WORST, 0, WORST_PROBE]
    assert [turn.first for turn in server.turns] == ["a"] * 3 + [PROBE_TEXT] * 3 + ["a"]


def test_an_outage_ends_the_run_at_no_cost(path):
    with in_turn(http_error(503, retry_after=9999)) as server:
        (error,) = outcomes(path, outage=0.2, worker=table(server))
    assert type(error) is RunError and "unavailable for 0.2 s" in str(error)
    assert set(charges(path)) == {0} and len(server.turns) >= 2


def test_an_overflow_goes_back_to_the_agent(path):
    with ModelServer(say, window=500) as server:
        (error,) = outcomes(path, worker=table(server))
    assert type(error) is ContextOverflowError and charges(path) == [0]


@pytest.mark.parametrize(
    ("answer", "key", "message"),
    [
        (say("x"), "wrong-secret", "refused the key in TEST_KEY"),
        (http_error(404), KEY, "does not know the model scripted"),
        (quota_spent(), KEY, "quota is spent"),
        (http_error(429, retry_after=1801), KEY, "more than 30 minutes"),
    ],
)
def test_a_dead_endpoint_gets_no_further_call(path, answer, key, message):
    with in_turn(answer) as server:
        errors = outcomes(path, "abc", key=key, worker=table(server, concurrency=1))
    assert all(type(error) is RunError and message in str(error) and key not in str(error) for error in errors)
    assert len(server.headers) == 1 and charges(path) == [0]


def test_a_rejection_ends_the_run_only_if_the_model_never_answered(path):
    def script(turn):
        return say("x") if len(server.turns) == 2 or turn.first == PROBE_TEXT else http_error(400)

    with ModelServer(script) as server:
        results = [outcomes(path, worker=table(server))[0] for _ in range(3)]
    assert [type(result) for result in results] == [RunError, Reply, AgentError]


def test_a_key_in_an_error_does_not_reach_the_journal(path):
    with in_turn(http_error(500, message=f"Lost {KEY} somewhere."), say("x")) as server:
        outcomes(path, worker=table(server))
    assert events(path, Waiting)[0].detail == "openai:scripted: HTTP 500: Lost [key] somewhere."


def test_everyone_slows_down_to_what_the_server_allows(path):
    allowed = threading.Semaphore(2)

    def script(turn):
        if not allowed.acquire(blocking=False):
            return http_error(429, retry_after=0.02)
        time.sleep(0.02)
        allowed.release()
        return say(turn.first)

    agents = [f"a{number}" for number in range(16)]
    with ModelServer(script) as server:
        assert [reply.text for reply in outcomes(path, agents, worker=table(server))] == agents
    assert sum(charges(path)) == pytest.approx(server.dollars())
    assert len(server.turns) < 4 * len(agents)


def test_endless_rate_limiting_ends_the_run(path, monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.outage_deadline.WITHOUT_TIME_LIMIT", 0.1)
    with in_turn(http_error(429)) as server:
        assert [type(error) for error in outcomes(path, "ab", outage=0.1, worker=table(server))] == [RunError] * 2


def test_roles_share_one_local_model_whose_own_errors_pass_through(path, monkeypatch):
    log = []

    class LocalModel:
        def __init__(self, **settings):
            log.append(settings)

        async def load(self):
            log.append("load")

        async def complete(self, request):
            if request.messages[0].text == "long":
                raise ContextOverflowError("Too long.")
            return Reply("x", usage=Usage(3, 2))

        async def close(self):
            log.append("close")

    monkeypatch.setitem(sys.modules, "shoal.models.local.model", SimpleNamespace(LocalModel=LocalModel))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: object())
    results = outcomes(path, ["a", "long"], usd=0, worker={"id": "local:m"}, lead={"id": "local:m", "mode": "commands"})
    assert [type(result) for result in results] == [Reply, ContextOverflowError]
    assert log == [{"name": "m", "max_output": 1024, "context": 16_000, "temperature": None}, "load", "close"]
    assert [(event.usd, event.tokens) for event in events(path, Settled)] == [(0, 5), (0, 0)]
