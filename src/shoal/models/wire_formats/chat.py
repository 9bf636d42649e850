"""OpenAI's Chat Completions, which most other servers speak too."""

import re
from collections.abc import Mapping

from shoal.core.conversation import Usage
from shoal.models.catalog import ModelSpec
from shoal.models.providers import streams
from shoal.models.wire_formats.base import (
    DOCUMENT_TOKENS,
    Json,
    Vetted,
    WireFormat,
    clamped,
    counted,
    inline_data,
    not_passed,
    only,
    piece,
)

IMAGE_TOKENS = 50_000
"""The smallest models count an image as many times more tokens than the others do."""

_SHAPING = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "verbosity")
_OTHERS = ("messages", "stream", "temperature", "top_p", "stop", "seed", "frequency_penalty", "presence_penalty")
_OF_A_MESSAGE = ("role", "content", "name", "tool_calls", "tool_call_id", "refusal")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")


def _vet(target: str, asked: Json, spec: ModelSpec) -> Vetted:
    most = clamped(asked.get("max_completion_tokens") or asked.get("max_tokens"), spec.max_output)
    # Ollama ignores max_completion_tokens. OpenAI's reasoning models refuse max_tokens, even behind a gateway.
    is_openai = spec.provider == "openai" and (spec.hosted or re.match(r"gpt-[5-9]|o\d", spec.name))
    body = only(asked, (*_SHAPING, *_OTHERS, "prompt_cache_key"))
    body |= {"model": spec.name, "max_completion_tokens" if is_openai else "max_tokens": most}
    if body.get("stream"):
        body["stream_options"] = {"include_usage": True}
    if tools := [tool for tool in body.pop("tools", None) or [] if tool["type"] in ("function", "custom")]:
        body["tools"] = [only(tool, ("type", tool["type"])) for tool in tools]
    else:
        body.pop("tool_choice", None)
    body["messages"] = [only(message, (*_OF_A_MESSAGE, *_REASONING)) for message in body["messages"]]
    messages = [piece(message, _extra_tokens(message.get("content") or "")) for message in body["messages"]]
    return Vetted("/chat/completions", body, most, [], [piece(only(body, _SHAPING)), *messages])


def _extra_tokens(content: str | list[Json]) -> int:
    """Beyond its bytes. Refuses what the provider would fetch, or bill at another price."""
    extra = 0
    for part in [] if isinstance(content, str) else content:
        if part.get("cache_control"):  # OpenRouter passes it on, and writing for an hour costs more.
            part["cache_control"] = {"type": "ephemeral"}
        if part["type"] == "image_url":
            extra += IMAGE_TOKENS - inline_data(part["image_url"]["url"], "image/")
        elif part["type"] == "file":
            part["file"] = only(part["file"], ("filename", "file_data"))
            extra += DOCUMENT_TOKENS - inline_data(part["file"].get("file_data", ""), "application/pdf")
        elif part["type"] not in ("text", "refusal"):
            raise not_passed(f"content of the type {part['type']}")
    return extra


def _usage(events: list[Json]) -> Usage | None:
    counts = [event["usage"] for event in events if event.get("usage")][-1]
    cached, prompt = counts.get("prompt_tokens_details") or {}, counts["prompt_tokens"]
    # Some servers count reasoning only in the total.
    output = max(counts["completion_tokens"], (counts.get("total_tokens") or 0) - prompt)
    return counted(prompt, output, cached.get("cached_tokens"), cached.get("cache_write_tokens"))


def _headers(theirs: Mapping[str, str], key: str) -> dict[str, str]:
    return {"authorization": key and f"Bearer {key}"}


CHAT = WireFormat(
    generates="/chat/completions",
    counts="/responses/input_tokens",
    vet=_vet,
    headers=_headers,
    stream=streams.Chat,
    usage=_usage,
    count=lambda tokens: {"object": "response.input_tokens", "input_tokens": tokens},
    listing=lambda names: {"object": "list", "data": [{"object": "model", "id": name} for name in names]},
    error=lambda status, message: {"error": {"type": "invalid_request_error", "message": message}},
)
