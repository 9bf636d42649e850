"""A provider's trouble is waited out behind probes, on Shoal's own path and the gateway's."""

import asyncio
import threading
import time
from collections import Counter

import pytest

from shoal.core.conversation import Reply, Usage
from shoal.core.errors import AgentError, RunError
from shoal.core.work import PROBE
from shoal.journal.events import Paused, Reserved, Settled
from shoal.models.caller import PROBE_TEXT
from shoal.models.wire_formats.failures import CallError
from tests.gateway import rig
from tests.models.test_caller import WORST, charges, events, in_turn, outcomes, session, table, until
from tests.support.server import KEY, ModelServer, disconnect, drop, error_in_200, http_error, say, stream_error
from tests.support.variants import slow, slow_but

BILLED_504 = http_error(504).with_(billed=True, output_tokens=10**6)
FAULTS = {
    "disconnect": disconnect(),
    "drop": drop(),
    "error body": error_in_200(500),
    "400": http_error(400),
    "404": http_error(404),
    "500": http_error(500),
    "billed 504": BILLED_504,
    "overload in a stream": stream_error(529),
    "rate limit in a stream": stream_error(429),
    "overload after output": say("First").then_error(529),
}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._FIRST_DELAY", 0.001)
    monkeypatch.setattr("shoal.models.pacing.limiter._LONGEST_DELAY", 0.004)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def serving(real, probe=lambda turn: say("OK")):
    """A server that answers `warm`, and has a script each for the other calls and for probes."""
    scripts = {"warm": lambda turn: say("Warm."), PROBE_TEXT: probe}
    server = ModelServer(lambda turn: scripts.get(turn.first, real)(turn))
    server.scripts_probes = True
    return server


def after_an_answer(path, server, agents, api="chat", before=lambda: None, **settings):
    async def main():
        async with session(path, worker=table(server, api), **settings) as run:
            await run.ask("warm")
            before()
            return await asyncio.gather(*map(run.ask, agents), return_exceptions=True)

    return asyncio.run(main())


def asked(server):
    return Counter(turn.first for turn in server.turns)


@pytest.mark.parametrize("api", slow_but("anthropic", rig.APIS))
def test_every_kind_of_spell_is_waited_out_for_one_reservation_at_most(tmp_path, api):
    async def main():
        async with session(tmp_path / "journal", worker=table(server, api)) as run:
            await run.ask("warm")
            for name, fault in FAULTS.items():
                spent = run.ledger.spent_usd
                server.spell(fault, requests=7)
                assert (await run.ask(name)).text == name
                assert run.ledger.spent_usd - spent < 1.4 * WORST, name
                assert server.dollars() <= run.ledger.spent_usd

    with serving(lambda turn: say(turn.first)) as server:
        asyncio.run(main())
    assert not server.rejections


@pytest.mark.parametrize("api", slow_but("anthropic", rig.APIS))
def test_a_program_never_hears_of_a_spell(tmp_path, api):
    async def main():
        async with rig.gateway(tmp_path, rig.served_by(server, api)) as gate:
            await gate.post(*rig.request(api, "warm"))
            for name, fault in FAULTS.items():
                spent = gate.ledger.spent_usd
                server.spell(fault, requests=7)
                reply = await gate.post(*rig.request(api, stream=True))
                assert (reply.status_code, "Hi" in reply.text, gate.raised) == (200, True, []), name
                assert gate.ledger.spent_usd - spent < 1.4 * max(call.usd for call in gate.journal.events(Reserved))
                assert server.dollars() <= gate.ledger.spent_usd

    with serving(lambda turn: say("Hi there.")) as server:
        asyncio.run(main())
    assert not server.rejections


def test_a_blip_costs_the_calls_in_flight_and_the_others_return_gradually(path):
    everyone, lock, at_once, answering = threading.Barrier(8, timeout=60), threading.Lock(), [], []

    def real(turn):
        if asked(server)[PROBE_TEXT] == 0:
            everyone.wait()
            return drop()
        # The server's own count may still include a probe whose reply has been sent.
        answering.append(turn)
        time.sleep(0.05)
        with lock:
            at_once.append(len(answering))
            answering.pop()
        return say("Back.")

    def probe(turn):
        assert (turn.system, turn.tools, len(turn.messages), turn.max_output) == ("", [], 1, 16)
        return drop() if asked(server)[PROBE_TEXT] < 6 else say("OK")

    with serving(real, probe) as server:
        assert [reply.text for reply in after_an_answer(path, server, "abcdefgh")] == ["Back."] * 8
    assert (charges(path).count(WORST), asked(server)[PROBE_TEXT], server.rejections) == (8, 6, [])
    assert at_once[0] == 1 < max(at_once)
    probes = {call.number for call in events(path, Reserved) if call.role == PROBE}
    in_order = [type(event) for event in events(path, Reserved, Settled) if event.number in probes]
    assert in_order == [Reserved, Settled] * 6


def test_a_call_that_waits_in_line_is_not_sent_after_a_failure(path):
    with in_turn(*[drop()] * 4, say("x")) as server:
        outcomes(path, "abc", worker=table(server, concurrency=1))
    assert [turn.first for turn in server.turns][:5] == ["a", *[PROBE_TEXT] * 4]


def test_one_free_failure_is_retried_with_no_probe(path):
    with in_turn(http_error(500), say("x")) as server:
        outcomes(path, worker=table(server))
    assert asked(server) == {"a": 2}


def test_billed_timeouts_stop_at_the_cap(path):
    async def main():
        async with session(path, usd=2.5 * WORST, worker=table(server)) as run:
            calls = [run.ask(agent) for agent in "abc"]
            await until(lambda: len(run.ledger.parked) == 3)
            assert not any(call.done() for call in calls)

    with serving(lambda turn: BILLED_504) as server:
        asyncio.run(main())
    assert 0 < server.dollars() <= sum(charges(path)) <= 2.5 * WORST


def test_a_failure_is_settled_on_the_providers_count(path, monkeypatch):
    replies = [Reply("x"), Reply("OK"), CallError("broken", "cut", billed=True, usage=Usage(10, 5, usd=0.25))]

    async def complete(self, request):
        if isinstance(reply := replies.pop(), CallError):
            raise reply
        return reply

    monkeypatch.setattr("shoal.models.providers.adapter.RemoteModel.complete", complete)
    with serving(say) as server:
        outcomes(path, worker=table(server))
    assert charges(path)[0] == 0.25


@pytest.mark.parametrize(
    ("fault", "most"), [*((http_error(status), 6) for status in (500, 403, 404)), (http_error(400), 3), (drop(), 4)]
)
@pytest.mark.parametrize("agents", [slow(["bad"]), ["bad", *"abc"]])
def test_one_bad_conversation_ends_alone(path, fault, most, agents):
    with serving(lambda turn: fault if turn.first == "bad" else say("x")) as server:
        bad, *others = after_an_answer(path, server, agents)
    assert type(bad) is AgentError and "openai:scripted" in str(bad)
    assert [type(other) for other in others] == [Reply] * len(others)
    assert most - 1 <= asked(server)["bad"] <= most + 1 and not events(path, Paused)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "agents"), [(http_error(529), "a"), (http_error(500), "ab")])
def test_answered_probes_do_not_end_conversations_that_share_a_trouble(path, fault, agents):
    with serving(lambda turn: fault if len(server.turns) < 50 else say("x")) as server:
        assert {type(reply) for reply in after_an_answer(path, server, agents)} == {Reply}


def test_overloads_use_up_none_of_a_conversations_tries(path):
    answers = iter([*[http_error(529)] * 8, disconnect(), http_error(400), say("x")])
    with serving(lambda turn: next(answers)) as server:
        assert after_an_answer(path, server, "a")[0].text == "x"


def test_conversations_that_fail_together_end_in_time(path, monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.retries._SHARED_SECONDS", 0.1)
    with serving(lambda turn: http_error(500)) as server:
        assert [type(error) for error in after_an_answer(path, server, "ab")] == [AgentError] * 2


@pytest.mark.slow
def test_a_provider_that_fails_only_real_calls_gets_few_of_them_before_the_limit(path, monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._LONGEST_DELAY", 30)
    monkeypatch.setattr("shoal.models.pacing.limiter._FIRST_DELAY", 0.05)
    with serving(lambda turn: BILLED_504) as server:
        errors = after_an_answer(path, server, "ab", outage=0.3)
    assert all(type(error) is RunError and "openai:scripted" in str(error) for error in errors)
    assert charges(path).count(WORST) <= 2 + 4


def test_a_server_that_rejects_every_probe_is_still_used(path):
    with serving(lambda turn: drop() if len(server.turns) < 5 else say("x"), lambda turn: http_error(400)) as server:
        assert after_an_answer(path, server, "a")[0].text == "x"


def test_one_model_may_be_down_while_another_at_its_address_answers(path):
    async def main():
        async with session(path, worker=table(server), lead=server.model_table("chat", "up")) as run:
            down = run.ask()
            await until(lambda: len(server.turns) > 3)
            assert (await run.ask("b", role="lead")).text == "x"
            assert down.cancel()
            await asyncio.wait([down])

    with ModelServer(lambda turn: say("x") if turn.model == "up" else drop()) as server:
        server.scripts_probes = True
        asyncio.run(main())
    assert [turn.first for turn in server.turns if turn.model == "up"] == [PROBE_TEXT, "b"]
    assert asked(server)["a"] == 1


@pytest.mark.parametrize("fault", [disconnect(), http_error(400)])
def test_a_spell_that_outlasts_the_limit_names_the_provider(path, fault):
    with serving(say) as server:
        (error,) = after_an_answer(path, server, "a", before=lambda: server.spell(fault), outage=0.1)
    assert type(error) is RunError and server.base_url("chat") in str(error)
    assert server.turned_away[-1] - server.turned_away[0] >= 0.1


def test_a_key_that_loses_its_permission_ends_the_run_after_one_probe(path):
    with serving(say) as server:
        (error,) = after_an_answer(path, server, "a", before=lambda: server.spell(http_error(403)))
    assert type(error) is RunError and "refused the key" in str(error)
    assert len(server.turned_away) == 3


def test_a_cheaper_model_that_the_key_lacks_is_not_probed_after_a_blip(tmp_path):
    def script(turn):
        if "haiku" in turn.model:
            return http_error(404)
        return drop() if turn.first == "blip" and asked(server)["blip"] == 1 else say("x")

    side, main = rig.request("anthropic", model="claude-haiku-4-5"), rig.request("anthropic", "blip")
    with ModelServer(script) as server:
        server.scripts_probes = True
        environ = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.base_url("anthropic")}
        done = rig.exchange(tmp_path, rig.player("claude:claude-sonnet-4-5", environ=environ), side, main, side)
    assert ([reply.status_code for reply in done.replies], done.raised) == ([404, 200, 404], [])


def test_rate_limits_are_waited_out_for_as_long_as_an_outage(path, monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.outage_deadline.WITHOUT_TIME_LIMIT", 0.001)
    with serving(lambda turn: say("x")) as server:
        (reply,) = after_an_answer(
            path, server, "a", before=lambda: server.spell(http_error(429), requests=5), outage=60
        )
    assert type(reply) is Reply
