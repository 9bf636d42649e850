"""Other tests rely on the server to refuse what a provider might."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.support.server import KEY, ModelServer, say

USER = {"role": "user", "content": "Go."}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}


def calling(arguments="{}", name="bash"):
    return {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": name, "arguments": arguments}}]}


def post(server, messages, cap="max_tokens"):
    body = json.dumps({"model": "m", "messages": messages, cap: 10}).encode()
    request = Request(f"{server.base_url('chat')}/chat/completions", body, {"authorization": f"Bearer {KEY}"})
    try:
        with urlopen(request) as response:
            return response.status
    except HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([USER, calling(), USER], "without a result"),
        ([USER, RESULT], "no open call"),
        ([USER, calling(), RESULT, calling(), RESULT], "not unique"),
        ([USER, calling('{"cut'), RESULT], "malformed"),
        ([USER, calling("[]"), RESULT], "not an object"),
        ([USER, calling(name="a b"), RESULT], "invalid tool name"),
        ([USER, {"role": "assistant", "content": ""}, USER], "is empty"),
        ([{"role": "user", "content": "\ud800"}], "malformed"),
    ],
)
def test_bad_conversations_are_refused(messages, reason):
    with ModelServer(lambda turn: say("x")) as server:
        assert post(server, messages) == 400
    assert reason in server.rejections[0] and not server.turns and server.dollars() == 0


def test_an_unheeded_cap_and_a_failing_script_are_recorded():
    with ModelServer(lambda turn: 1 / 0) as server:
        assert post(server, [USER], cap="max_completion_tokens") == post(server, [USER]) == 400
    assert "no output cap" in server.rejections[0] and "ZeroDivisionError" in server.rejections[1]


def test_the_bill_is_a_token_for_four_bytes_up_to_the_cap():
    with ModelServer(lambda turn: say("x" * 400)) as server:
        assert post(server, [{"role": "user", "content": "é" * 200}]) == 200
    assert server.dollars(2, 3) == (100 * 2 + 10 * 3) / 1e6
