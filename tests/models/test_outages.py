import asyncio
import time

import pytest

from shoal.config.schema.run import ModelConfig
from shoal.core.conversation import Prompt, Request
from shoal.journal.events import Paused, Settled, Unpaused
from shoal.journal.writer import Journal
from shoal.models.budget.ledger import Ledger
from shoal.models.caller import Caller
from shoal.models.catalog import resolve_model
from shoal.models.wire_formats.resets import seconds_to_reset
from tests.models.test_caller import events, in_turn
from tests.support.server import KEY, http_error, say

NOW = 1_798_761_000  # Ten minutes before 2027.


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._LONGEST_DELAY", 0.02)
    monkeypatch.setattr("shoal.models.pacing.outages.LASTING_SECONDS", 0.01)
    monkeypatch.setattr("shoal.models.pacing.outage_deadline.UNPROVEN", 0.01)
    monkeypatch.setattr("shoal.models.pacing.outage_deadline.WITHOUT_TIME_LIMIT", 0.01)


def ask(path, server, *waves):
    """The outcomes of the last wave of calls, in a run with an hour left."""

    async def main():
        journal = Journal(path)
        spec = resolve_model(ModelConfig(**server.model_table("chat", "m")), {"TEST_KEY": KEY})
        caller = Caller(journal, Ledger(journal, None, None, False), {"r": spec}, None)
        caller.outage_deadline.end_in(3600)
        for wave in waves:
            request = Request("", [Prompt("x")])
            calls = (caller.complete(key=a, agent=a, role="r", request=request, input_bound=9) for a in wave)
            results = await asyncio.gather(*calls, return_exceptions=True)
        await caller.close()
        await journal.close()
        return results

    return asyncio.run(main())


def test_an_outage_is_one_pause_and_costs_nothing(tmp_path):
    with in_turn(say("up"), *[http_error(503)] * 12, say("back")) as server:
        assert [reply.text for reply in ask(tmp_path / "j", server, "a", "bcde")] == ["back"] * 4
    assert [type(event) for event in events(tmp_path / "j", Paused, Unpaused)] == [Paused, Unpaused]
    assert [event.usd for event in events(tmp_path / "j", Settled)].count(0) == 12


def test_an_endpoint_that_never_answered_is_not_waited_for(tmp_path):
    with in_turn(http_error(503)) as server:
        assert "unavailable for 0.01 s" in str(ask(tmp_path / "j", server, "a")[0])


def test_a_reset_within_the_time_limit_is_waited_for(tmp_path):
    with in_turn(http_error(429, message="Please try again in 50ms."), say("back")) as server:
        assert ask(tmp_path / "j", server, "a")[0].text == "back"
    assert events(tmp_path / "j", Paused)[0].until


def test_a_reset_past_the_time_limit_ends_the_run_at_once(tmp_path):
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() + 9 * 86_400))
    with in_turn(http_error(400, message=f"You will regain access on {day} at 00:00 UTC.")) as server:
        assert "past the time limit" in str(ask(tmp_path / "j", server, "a")[0])
    assert len(server.turns) == 1


@pytest.mark.parametrize(
    ("reset", "remaining", "seconds"),
    [
        ("6m30s", "0", 390),
        ("6m30s", "5", None),
        ("2027-01-01T00:00:00Z", "0", 600),
        (str((NOW + 5) * 1000), "0", 5),
        ("soon", "0", None),
    ],
)
def test_reset_headers(reset, remaining, seconds):
    headers = {"x-ratelimit-reset-tokens": reset, "x-ratelimit-remaining-tokens": remaining}
    assert seconds_to_reset(headers, None, "", NOW) == seconds
