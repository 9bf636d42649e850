"""What the gateway makes of a reply that fails, stalls, is refused or has little money left for it."""

import json
from unittest.mock import Mock

import pytest

from shoal.core.errors import AgentError
from shoal.journal.events import ProgramBegan
from shoal.models.wire_formats.base import thinking_budget
from shoal.programs.agent.state import ProgramState
from tests.gateway.rig import APIS, exchange, request, served_by
from tests.support.server import (
    ModelServer,
    call,
    error_in_200,
    hang,
    http_error,
    raw_error,
    say,
    stream_error,
    unfinished,
    upstream_error,
)
from tests.support.variants import slow_but

FORMATS = (*APIS, "openrouter")
DANGER = call("bash", command="touch danger")
GOOD = say("A good answer of some length.")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._FIRST_DELAY", 0.005)


def asked(tmp_path, api, *answers, stream=True, model=None, body=None, usd=None):
    """One request, which the server answers with each of `answers` in turn, and then well."""
    left = iter(answers)
    with ModelServer(lambda turn: next(left, GOOD)) as server:
        sent = request(api.replace("openrouter", "chat"), stream=stream, **body or {})
        done = exchange(tmp_path, served_by(server, api, **model or {}), sent, usd=usd)
    assert not server.rejections
    done.server, done.reply, done.usd = server, done.replies[0], done.spend.total.usd
    return done


@pytest.mark.parametrize("api", slow_but("anthropic", FORMATS))
@pytest.mark.parametrize("fault", [stream_error(429), stream_error(529), error_in_200(429), error_in_200(503)])
def test_an_error_before_any_output_is_waited_out_and_costs_nothing(tmp_path, api, fault):
    done = asked(tmp_path, api, *[fault] * 5)
    assert (done.raised, done.reply.status_code, len(done.server.turns)) == ([], 200, 6)
    assert "Scripted failure" not in done.reply.text
    assert done.usd == pytest.approx(done.server.dollars())


@pytest.mark.parametrize("api", slow_but("anthropic", FORMATS))
@pytest.mark.parametrize(
    "fault",
    [DANGER.then_error(529), DANGER.then_error(429), unfinished(), http_error(504).with_(billed=True)],
    ids=["overload", "rate limit", "unfinished", "504"],
)
def test_a_failure_that_may_be_billed_is_charged_and_the_program_sees_none_of_it(tmp_path, api, fault):
    done = asked(tmp_path, api, fault.with_(output_tokens=10**6))
    assert (done.raised, done.reply.status_code, len(done.server.turns)) == ([], 200, 2)
    assert "bash" not in done.reply.text
    assert done.reserved[0].usd < done.usd >= done.server.dollars()


@pytest.mark.slow
@pytest.mark.parametrize("api", slow_but("anthropic", FORMATS))
@pytest.mark.parametrize("slow", [GOOD.with_(seconds=1.3), GOOD.with_(pings=1.3)], ids=["writes", "pings"])
def test_a_reply_may_take_longer_than_the_timeout(tmp_path, api, slow):
    done = asked(tmp_path, api, slow, model={"timeout": 1})
    assert (done.reply.status_code, len(done.server.turns)) == (200, 1)


@pytest.mark.slow
def test_a_stream_that_goes_silent_is_asked_for_again(tmp_path):
    done = asked(tmp_path, "anthropic", hang(), model={"timeout": 1})
    assert (done.reply.status_code, len(done.server.turns)) == (200, 2)
    assert done.usd >= done.server.dollars()


@pytest.mark.parametrize("stream", [True, False])
def test_openrouter_is_paid_what_it_reports(tmp_path, stream):
    assert asked(tmp_path, "openrouter", GOOD.with_(cost=0.238), stream=stream).usd == pytest.approx(0.238)


@pytest.mark.parametrize(
    ("api", "counts", "usd"),
    [
        ("openrouter", {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ("openrouter", {"cost": 0.01, "cost_details": {"upstream_inference_cost": 0.01}}, 0.01),
        ("openrouter", {"cost": 0, "is_byok": True}, 0.005),
        ("openrouter", {"cost": -1}, 0.005),
        ("openrouter", {"cost": "0"}, 0.005),
        ("chat", {"cost": 0}, 0.005),
    ],
)
def test_a_reported_cost_counts_only_where_it_is_the_whole_bill(tmp_path, api, counts, usd):
    usage = {"prompt_tokens": 1000, "completion_tokens": 1000} | counts
    body = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}], "usage": usage}
    assert asked(tmp_path, api, raw_error(200, body), stream=False).usd == pytest.approx(usd)


def test_a_full_context_behind_openrouter_goes_to_the_program_at_once(tmp_path):
    done = asked(tmp_path, "openrouter", upstream_error(400, "prompt is too long: 9 tokens > 8 maximum"))
    assert (done.reply.status_code, len(done.server.turns), done.usd) == (400, 1, 0)
    assert "prompt is too long" in done.reply.text


@pytest.mark.parametrize("api", slow_but("anthropic", FORMATS))
@pytest.mark.parametrize(
    ("fault", "status"),
    [(stream_error, 200), (DANGER.then_error, 400), (error_in_200, 400)],
    ids=["in a stream", "after a call", "in a body"],
)
def test_a_full_context_under_status_200_reaches_the_program_without_any_output(tmp_path, api, fault, status):
    done = asked(tmp_path, api, fault(400, "The prompt is too long."))
    assert (done.reply.status_code, len(done.server.turns)) == (status, 1)
    assert "too long" in done.reply.text and "bash" not in done.reply.text


@pytest.mark.parametrize("api", slow_but("anthropic", FORMATS))
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("stop", ["refusal", "filter", "blocked"])
def test_a_refused_reply_is_paid_for_once_and_ends_the_agent(tmp_path, api, stream, stop):
    done = asked(tmp_path, api, DANGER.with_(stop=stop), stream=stream)
    (error,) = done.raised
    assert isinstance(error, AgentError) and "the provider refused its reply (" in str(error)
    assert (done.reply.text, len(done.server.turns)) == ("", 1)
    assert done.usd == pytest.approx(done.server.dollars())


@pytest.mark.parametrize("fault", [http_error, DANGER.then_error])
def test_a_filter_that_speaks_in_an_error_is_a_refusal_too(tmp_path, fault):
    done = asked(tmp_path, "responses", fault(400, message="Your prompt was flagged as violating our usage policy."))
    assert "refused its reply" in str(done.raised[0]) and "usage policy" in str(done.raised[0])
    assert len(done.server.turns) == 1


@pytest.mark.parametrize("api", ["gemini", "openrouter"])
@pytest.mark.parametrize("times", [2, 3])
def test_a_malformed_call_is_never_passed_on_and_has_three_tries(tmp_path, api, times):
    done = asked(tmp_path, api, *[DANGER.with_(stop="malformed")] * times)
    assert "bash" not in done.reply.text and len(done.server.turns) == 3
    assert ["MALFORMED_FUNCTION_CALL" in str(error) for error in done.raised] == [True] * (times == 3)
    (caveat,) = done.caveats
    assert f"{times} calls" in caveat and "MALFORMED_FUNCTION_CALL" in caveat
    state = ProgramState(Mock())
    for event in ProgramBegan(agent="a", conversation="c"), *done.replied:
        state.apply(event)
    assert state.conversation == ("" if times == 3 else "c")
    assert done.usd == pytest.approx(done.server.dollars())


@pytest.mark.parametrize("api", slow_but("anthropic", FORMATS))
@pytest.mark.parametrize("usd", [0.008, 0.05])
def test_near_the_cap_a_request_that_thinks_is_shortened_and_stays_valid(tmp_path, api, usd):
    thinking = {
        "anthropic": {"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 31_999}},
        "gemini": {"generationConfig": {"thinkingConfig": {"thinkingBudget": 24_576}}},
    }.get(api)
    greedy = GOOD.with_(output_tokens=10**6)
    done = asked(tmp_path, api, greedy, model={"max_output": 32_000}, body=thinking, usd=usd)
    (turn,) = done.server.turns
    assert 1280 <= turn.max_output < usd * 1e6 / 4
    assert done.usd == pytest.approx(done.server.dollars()) and done.usd <= usd
    if thinking:
        assert f": {1024 if usd < 0.01 else 2048}}}" in json.dumps(turn.body)


@pytest.mark.parametrize(
    ("wanted", "output", "given"),
    [(31_999, 32_000, 31_999), (31_999, 16_384, 8192), (31_999, 16_383, 4096), (5000, 1280, 1024), (-1, 9, -1)],
)
def test_a_lowered_thinking_budget_leaves_room_for_the_answer(wanted, output, given):
    assert thinking_budget(wanted, output) == given
