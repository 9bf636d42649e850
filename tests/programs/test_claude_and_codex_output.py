"""The readers, on lines of the shapes that the tested versions print."""

import asyncio
import json
from datetime import datetime

import pytest

from shoal.core.conversation import Usage
from shoal.programs.drivers.claude import CLAUDE
from shoal.programs.drivers.codex import CODEX
from shoal.programs.drivers.output_events import Began, Called, Failed, Returned, Said, Used


def signs(driver, *lines):
    async def read():
        stdout = asyncio.StreamReader()
        stdout.feed_data("".join(f"An update is out!\r\n{json.dumps(line)}\n" for line in lines).encode())
        stdout.feed_eof()
        return [sign async for sign in driver.talk(None, stdout, None)]

    return asyncio.run(read())


def message(role, *blocks, **more):
    return {"type": role, "message": {"content": blocks, "usage": {"input_tokens": 10, "output_tokens": 1}}, **more}


def item(stage, kind, **fields):
    return {"type": f"item.{stage}", "item": {"id": "item_1", "type": kind, **fields}}


def test_claude_counts_each_request_once_with_its_cached_tokens():
    opening = {
        "input_tokens": 10,
        "output_tokens": 1,
        "cache_read_input_tokens": 200,
        "cache_creation_input_tokens": 30,
    }
    closing = {"input_tokens": None, "output_tokens": 7}
    assert signs(
        CLAUDE,
        {"type": "system", "subtype": "init", "session_id": "s-1"},
        {"type": "stream_event", "event": {"type": "message_start", "message": {"usage": opening}}},
        message("assistant", {"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Looking."}),
        message("assistant", {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}}),
        {"type": "stream_event", "event": {"type": "message_delta", "usage": closing}},
        message("user", {"type": "tool_result", "tool_use_id": "t", "content": [{"text": "no"}], "is_error": True}),
        message("user", {"type": "text", "text": "A reminder, which the model did not say."}),
        {"type": "result", "subtype": "success", "is_error": False, "total_cost_usd": 0.5, "usage": opening},
    ) == [
        Began("s-1"),
        Said("Looking."),
        Called("t", "Bash", '{"command": "ls"}'),
        Used(Usage(240, 7, 200, 30), 0.0),
        Returned("t", "no", True),
        Used(Usage(), 0.5, usd_is_total=True),
    ]


@pytest.mark.parametrize(("status", "spent"), [("rejected", (True, 1900000000)), ("allowed_warning", (False, None))])
def test_an_error_of_claudes_is_no_report_and_may_be_a_spent_subscription(status, spent):
    assert signs(
        CLAUDE,
        {"type": "rate_limit_event", "rate_limit_info": {"status": status, "resetsAt": 1900000000}},
        message("assistant", {"type": "text", "text": "Refused."}, error="rate_limit"),
        {"type": "result", "subtype": "success", "is_error": True, "result": "Refused.", "total_cost_usd": 0},
    )[1:] == [Failed("Refused.", *spent)]


def test_codex_gives_totals_and_its_warnings_are_no_failures():
    usage = {"input_tokens": 240, "cached_input_tokens": 200, "output_tokens": 7, "reasoning_output_tokens": 3}
    assert signs(
        CODEX,
        {"type": "thread.started", "thread_id": "s-1"},
        item("completed", "error", message="The model is unknown."),
        {"type": "error", "message": "Reconnecting... 1/1"},
        item("started", "command_execution", command="ls", aggregated_output="", status="in_progress"),
        item("completed", "command_execution", command="ls", aggregated_output="no", status="failed"),
        item("started", "mcp_tool_call", server="shoal", tool="claim", arguments={}),
        item("completed", "file_change", changes=[], status="completed"),
        item("completed", "agent_message", text="Done."),
        {"type": "turn.completed", "usage": usage},
    ) == [
        Began("s-1"),
        Called("item_1", "shell", '{"command": "ls"}'),
        Returned("item_1", "no", True),
        Called("item_1", "shoal.claim", "{}"),
        Called("item_1", "apply_patch", '{"changes": []}'),
        Returned("item_1", "completed"),
        Said("Done."),
        Used(Usage(240, 7, 200), usage_is_total=True),
    ]


def test_codex_says_when_its_subscription_is_reset():
    def failure(text):
        return signs(CODEX, {"type": "turn.failed", "error": {"message": text}})[0][1:]

    spent = "You\u2019ve hit your usage limit. Try again"
    assert failure(f"{spent} at Mar 2nd, 2031 3:07 PM.") == (True, datetime(2031, 3, 2, 15, 8).timestamp())
    assert datetime.fromtimestamp(failure(f"{spent} at 12:30 AM.")[1]).strftime("%H:%M") == "00:31"
    assert failure(f"{spent} later.") == (True, None)
    assert failure("The stream ended early.") == (False, None)
