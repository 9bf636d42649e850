"""Providers' errors, in their own words, and the deadline on silence."""

import asyncio
import json

import pytest

from shoal.core.conversation import Usage
from shoal.models.wire_formats.failures import KEPT_ALIVE, CallError, classify, deadline, error_in


def error(message="Failed.", **fields):
    return {"error": {"message": message, **fields}}


def through_openrouter(status, raw):
    return error("Provider returned error", code=status, metadata={"raw": json.dumps(raw), "provider_name": "P"})


VLLM = "You passed 9 input tokens and requested 1 output tokens. However, the model's context length is only 8 tokens"


@pytest.mark.parametrize(
    ("status", "body", "kind", "billed"),
    [
        (None, {"type": "error"} | error(type="overloaded_error"), "unavailable", False),
        (None, {"type": "error"} | error(type="rate_limit_error"), "rate limit", False),
        (None, {"type": "error"} | error(type="timeout_error"), "unavailable", True),
        (None, {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}, "rate limit", False),
        (None, {"type": "response.failed", "response": error(code="server_error")}, "unavailable", False),
        (None, {"choices": [error(code=429)]}, "rate limit", False),
        (None, error(code=401), "key", False),
        (None, error(status="INVALID_ARGUMENT"), "rejected", False),
        (None, {"error": "model runner has stopped"}, "unavailable", False),
        *((status, b"<html>Timed out</html>", "unavailable", True) for status in (408, 504, 524)),
        *((status, b"\xff", "unavailable", False) for status in (500, 502, 503, 529)),
        (307, b"", "rejected", False),
        (429, json.dumps([error(code=429, details=[{"quotaId": "RequestsPerDay"}])]), "quota", False),
        (400, error(VLLM), "overflow", False),
        (400, error("request (9 tokens) exceeds the available context size (8 tokens)"), "overflow", False),
        (400, error("input (9 tokens) is larger than the max context size (8 tokens). skipping"), "overflow", False),
        (400, error("input length and `max_tokens` exceed context limit: 9 + 1 > 8"), "overflow", False),
        (500, error("Context size has been exceeded."), "rate limit", False),
        (500, error("Conversation roles must alternate user/assistant/user/assistant/..."), "rejected", False),
        (400, through_openrouter(400, error("prompt is too long: 9 tokens > 8 maximum")), "overflow", False),
        (502, through_openrouter(502, error(type="rate_limit_error")), "rate limit", False),
        (429, through_openrouter(429, error(code="insufficient_quota")), "rate limit", False),
        (502, through_openrouter(502, error(type="authentication_error")), "unavailable", False),
        (400, error("Bad field.", input="prompt is too long, content filter"), "rejected", False),
        (503, error("The content filter is down."), "unavailable", False),
    ],
)
def test_an_error_is_classified_by_what_it_says(status, body, kind, billed):
    failure = classify(status, body, {}, str)
    assert (failure.kind, failure.billed, failure.filtered) == (kind, billed, False)
    assert status or error_in(body)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error(code="content_filter")),
        (400, error("Output blocked by content filtering policy", type="invalid_request_error")),
        (403, error(code=403, metadata={"reasons": ["violence"], "flagged_input": "..."})),
        (None, error(code="cyber_policy")),
    ],
)
def test_a_filters_rejection_is_not_a_bad_key_or_an_outage(status, body):
    failure = classify(status, body, {}, str)
    assert (failure.kind, failure.filtered) == ("rejected", True)


def test_the_providers_own_error_is_shown_without_the_key():
    failure = classify(400, through_openrouter(400, error("Bad sk-1.")), {}, lambda text: text.replace("sk-1", "[key]"))
    assert failure.detail == "HTTP 400: Provider returned error: Bad [key]."


def test_an_error_after_output_is_billed():
    body, usage = error(code=429), Usage(10, 5)
    assert classify(None, body, {}, str, wrote=True).billed
    assert classify(None, body, {}, str, usage=usage).usage == usage
    assert not classify(None, body, {}, str, usage=Usage(10, 0)).billed


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"retry-after-ms": "1500", "retry-after": "2"}, error(), 1.5),
        ({"retry-after": "soon"}, error(), None),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, error(), None),
        ({}, error(details=[{"retryDelay": "14s"}]), 14),
    ],
)
def test_the_wait_is_read(headers, body, wait):
    assert classify(429, body, headers, str).retry_after == wait


def seconds_survived(chunk, most):
    """With a deadline of ten seconds and this chunk every four, on a clock that does not wait."""

    async def main():
        loop, now = asyncio.get_running_loop(), 0
        loop.time = lambda: now
        try:
            async with deadline(10) as heard:
                while now < most:
                    now += 4
                    for _ in range(3):
                        await asyncio.sleep(0)
                    if chunk:
                        heard(chunk)
        except CallError as failure:
            assert (failure.kind, failure.billed) == ("timeout", True)
        return now

    return asyncio.run(main())


def test_output_moves_the_deadline_for_ever_and_silence_does_not():
    assert seconds_survived(b'event: delta\ndata: {"text": "a"}\n\n', 400) == 400
    assert seconds_survived(None, 400) == 12


@pytest.mark.parametrize(
    "ping",
    [b'event: ping\ndata: {"type": "ping"}\n\n', b": PROCESSING\r\n\r\n", b"\n ", b'data: {"type":"keepalive"}\n\n'],
)
def test_keep_alives_move_the_deadline_only_so_far(ping):
    assert seconds_survived(ping, 400) == 10 * KEPT_ALIVE
