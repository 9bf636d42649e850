"""What the output of Gemini CLI and OpenCode is taken to mean. The lines are written here, in their shapes."""

import asyncio
import json
import time

import pytest

from shoal.core.conversation import Usage
from shoal.programs.drivers.gemini import GEMINI
from shoal.programs.drivers.opencode import OPENCODE
from shoal.programs.drivers.output_events import Began, Called, Failed, Returned, Said, Used
from tests.support.launches import launch


def read(driver, *lines):
    async def signs():
        stdout = asyncio.StreamReader()
        stdout.feed_data("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines).encode())
        stdout.feed_eof()
        return [sign async for sign in driver.talk(launch(), stdout, None)]

    return asyncio.run(signs())


def fragment(text, role="assistant"):
    return {"type": "message", "role": role, "content": text, "delta": True}


def test_gemini_joins_fragments_and_counts_thinking_as_output():
    stats = {"total_tokens": 150, "input_tokens": 100, "output_tokens": 20, "cached": 60, "input": 40}
    assert read(
        GEMINI,
        {"type": "init", "session_id": "s"},
        fragment("The brief", "user"),
        fragment("I will "),
        "A banner",
        fragment("look."),
        {"type": "tool_use", "tool_name": "read_file", "tool_id": "1", "parameters": {"file_path": "a"}},
        {"type": "tool_result", "tool_id": "1", "status": "error", "error": {"message": "No such file"}},
        fragment("Done."),
        {"type": "result", "status": "success", "stats": stats},
    ) == [
        Began("s"),
        Said("I will look."),
        Called("1", "read_file", '{"file_path": "a"}'),
        Returned("1", "No such file", True),
        Said("Done."),
        Used(Usage(100, 50, 60)),
    ]


@pytest.mark.parametrize(
    ("kind", "message", "is_spent", "wait"),
    [
        ("Error", "You have exhausted your capacity on this model. Your quota will reset after 2h3m4s.", True, 7384),
        ("TerminalQuotaError", "Quota exceeded.\nSuggested retry after 900.5s.", True, 900),
        ("Error", "You have exhausted your daily quota on this model.", True, None),
        ("Error", "API key not valid. Please retry in 5s.", False, None),
    ],
)
def test_gemini_tells_a_spent_allowance_from_other_errors(monkeypatch, kind, message, is_spent, wait):
    monkeypatch.setattr(time, "time", lambda: 1000)
    line = {"type": "result", "status": "error", "error": {"type": kind, "message": message}}
    assert read(GEMINI, line) == [Failed(message, is_spent, wait and 1000 + wait)]


def part(kind, **fields):
    return {"type": kind, "sessionID": "s", "part": fields}


def test_opencode_counts_the_cache_as_input_and_takes_no_cost_for_an_unknown_one():
    tokens = {"input": 10, "output": 5, "reasoning": 2, "cache": {"read": 30, "write": 20}}
    assert read(
        OPENCODE,
        "A banner",
        part("step_start"),
        part("tool_use", callID="1", tool="bash", state={"status": "completed", "input": {"a": 1}, "output": "ok"}),
        part("tool_use", callID="2", tool="read", state={"status": "error", "error": "No such file"}),
        part("step_finish", tokens=tokens, cost=0),
        part("step_finish", tokens="of another version"),
        part("text", text="Done."),
        part("step_finish", tokens=tokens, cost=0.25),
    ) == [
        Began("s"),
        Called("1", "bash", '{"a": 1}'),
        Returned("1", "ok"),
        Called("2", "read", "{}"),
        Returned("2", "No such file", True),
        Used(Usage(60, 7, 30, 20)),
        Said("Done."),
        Used(Usage(60, 7, 30, 20), 0.25),
    ]


@pytest.mark.parametrize(
    ("data", "is_spent", "until"),
    [
        ({"responseBody": '{"type": "usage_limit_reached", "resets_at": 1800000000}'}, True, 1_800_000_000),
        ({"responseBody": '{"type": "GoUsageLimitError"}', "responseHeaders": {"retry-after": "60"}}, True, 1060),
        ({"responseBody": '{"type": "FreeUsageLimitError"}'}, True, None),
        ({"responseBody": "Overloaded", "responseHeaders": {"retry-after": "60"}}, False, None),
    ],
)
def test_opencode_tells_a_spent_allowance_from_other_errors(monkeypatch, data, is_spent, until):
    monkeypatch.setattr(time, "time", lambda: 1000)
    line = {"type": "error", "sessionID": "s", "error": {"name": "APIError", "data": {"message": "No.", **data}}}
    assert read(OPENCODE, line) == [Began("s"), Failed("No.", is_spent, until)]


@pytest.mark.parametrize(
    ("written", "given"), [("openai:gpt", "openai/gpt"), ("ollama/qwen:7b", "ollama/qwen:7b"), ("", None)]
)
def test_under_a_login_opencode_gets_the_model_in_its_own_form_and_no_subagents(written, given):
    settings = json.loads(OPENCODE.environment(launch(api="", model=written)).env["OPENCODE_CONFIG_CONTENT"])
    assert settings.get("model") == given
    assert "provider" not in settings
    assert settings["permission"]["task"] == "deny"


def test_under_a_login_gemini_is_not_sent_to_the_gateway():
    around = GEMINI.environment(launch(api=""))
    assert "GOOGLE_GEMINI_BASE_URL" not in around.env
    assert json.loads(around.files["/home/.gemini/settings.json"])["security"]["auth"] == {
        "selectedType": "oauth-personal"
    }
