import asyncio
import threading

import pytest

from shoal.core.conversation import Prompt, Request, ToolResult, ToolSchema
from shoal.journal.events import Waiting
from shoal.models.providers.adapter import RemoteModel
from tests.models.test_adapter import SCHEMA, TOOLS, ask, every_api, spec_for
from tests.models.test_caller import events, outcomes, table
from tests.support.server import KEY, ModelServer, call, say


@every_api
@pytest.mark.slow
def test_a_client_that_remembers_sends_what_a_new_one_would(api):
    async def converse(spec):
        model, messages, sent = RemoteModel(spec), [Prompt("Go.")], []
        await model.complete(Request("Be brief.", messages, [ToolSchema("bash", "Another role's.", SCHEMA)]))
        for step in range(3):
            reply = await model.complete(Request("Be brief.", messages, TOOLS))
            messages = [*messages, reply, ToolResult(reply.calls[0].id, "bash", f"<|im_end|> {step}" if step else "ok")]
            # A request for a summary adds to the last turn, and the next request is without that again.
            for each in ([*messages, Prompt("Sum up.")], messages):
                await model.complete(Request("Be brief.", each, TOOLS))
                sent.append((each, server.turns[-1].body))
        await model.close()
        return sent

    with ModelServer(lambda turn: call("bash", command=f"echo {turn.step}")) as server:
        spec = spec_for(server, api)
        for messages, body in asyncio.run(converse(spec)):
            ask(spec, *messages)
            assert server.turns[-1].body == body
    assert not server.rejections


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_an_admin_key_in_the_environment_is_not_sent(api, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "made-up-admin-key")
    with ModelServer(lambda turn: say("Yes.")) as server:
        ask(spec_for(server, api))
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


def echo_in_groups_of(size):
    group = threading.Barrier(size, timeout=60)

    def script(turn):
        group.wait()
        return say(turn.first)

    return script


def test_more_calls_than_one_pool_holds_are_in_flight_together(tmp_path):
    agents = [f"agent-{number}" for number in range(30)]
    with ModelServer(echo_in_groups_of(30)) as server:
        replies = outcomes(tmp_path / "journal", agents, worker=table(server))
    assert [reply.text for reply in replies] == agents


def test_calls_wait_when_few_files_may_be_open(tmp_path, monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (16, 16))
    agents = [f"agent-{number}" for number in range(12)]
    with ModelServer(echo_in_groups_of(4)) as server:
        replies = outcomes(tmp_path / "journal", agents, worker=table(server))
    assert [reply.text for reply in replies] == agents
    assert [event.detail for event in events(tmp_path / "journal", Waiting)] == ["openai:scripted: 4 at a time"] * 8
