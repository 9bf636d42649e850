"""Gemini's generateContent. It takes each name in snake case too, which the lists here leave out."""

from urllib.parse import quote

from shoal.core.conversation import Usage
from shoal.models.catalog import ModelSpec
from shoal.models.providers import streams
from shoal.models.wire_formats.base import (
    DOCUMENT_TOKENS,
    Json,
    Piece,
    Vetted,
    WireFormat,
    clamped,
    counted,
    not_passed,
    only,
    piece,
    thinking_budget,
)

_SETTINGS = (
    *("temperature", "topP", "topK", "seed", "stopSequences", "presencePenalty", "frequencyPenalty"),
    *("responseMimeType", "responseSchema", "responseJsonSchema", "thinkingConfig"),
)
_OF_A_PART = ("text", "thought", "thoughtSignature", "functionCall", "functionResponse", "inlineData")
_IMAGE_TOKENS = 10_000


def _vet(target: str, asked: Json, spec: ModelSpec) -> Vetted:
    if asked.get("cachedContent") or asked.get("cached_content"):
        raise not_passed("cachedContent, since it cannot see what the provider keeps")
    given = asked.get("generationConfig") or {}
    most, settings = clamped(given.get("maxOutputTokens"), spec.max_output), only(given, _SETTINGS)
    if thinking := settings.get("thinkingConfig"):
        thinking = settings["thinkingConfig"] = only(thinking, ("includeThoughts", "thinkingBudget", "thinkingLevel"))
        if "thinkingBudget" in thinking:
            thinking["thinkingBudget"] = thinking_budget(thinking["thinkingBudget"], most)
    body = only(asked, ("contents", "systemInstruction", "toolConfig", "safetySettings"))
    if tools := [only(tool, ["functionDeclarations"]) for tool in asked.get("tools") or []]:
        body |= {"tools": list(filter(None, tools))} if any(tools) else {}
    shaping = piece([settings, only(body, ("tools", "toolConfig"))])
    body["generationConfig"] = settings | {"maxOutputTokens": most}
    instructions = [_content(body["systemInstruction"])] if body.get("systemInstruction") else []
    method = "streamGenerateContent" if ":streamGenerateContent" in target else "generateContent"
    path = f"/v1beta/models/{quote(spec.name.removeprefix('models/'), safe='')}:{method}"
    path += "?alt=sse" if "alt=sse" in target else ""
    return Vetted(path, body, most, instructions, [shaping, *map(_content, body["contents"])])


def _content(content: Json) -> Piece:
    return piece(content, sum(map(_extra_tokens, content.get("parts") or [])))


def _extra_tokens(part: Json) -> int:
    """Beyond its bytes. Refuses what the provider would fetch, or bill at another price."""
    if unknown := [name for name in part if name not in _OF_A_PART]:
        raise not_passed(f"a part with {unknown[0]}")
    extra = sum(map(_extra_tokens, (part.get("functionResponse") or {}).get("parts") or []))
    if data := part.get("inlineData"):
        part["inlineData"] = only(data, ("mimeType", "data"))
        if data["mimeType"].startswith("image/"):
            return extra + _IMAGE_TOKENS - len(data["data"])
        if data["mimeType"] != "application/pdf":
            raise not_passed(f"data of the type {data['mimeType']}")
        return extra + DOCUMENT_TOKENS
    return extra


def _usage(events: list[Json]) -> Usage | None:
    counts = [event["usageMetadata"] for event in events if event.get("usageMetadata")][-1]
    prompt = counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0)
    output = counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0)
    return counted(prompt, output, counts.get("cachedContentTokenCount"))


def _error(status: int, message: str) -> Json:
    name = "NOT_FOUND" if status == 404 else "INVALID_ARGUMENT"
    return {"error": {"code": status, "message": message, "status": name}}


GEMINI = WireFormat(
    generates="/models/(?P<model>[^/:]+):(generateContent|streamGenerateContent)",
    counts="/models/[^/:]+:countTokens",
    vet=_vet,
    headers=lambda theirs, key: {"x-goog-api-key": key},
    stream=streams.Gemini,
    usage=_usage,
    count=lambda tokens: {"totalTokens": tokens},
    listing=lambda names: {"models": [{"name": f"models/{name}"} for name in names]},
    error=_error,
)
