"""A provider's stream of events, put together into the body that the same request would have had unstreamed.

The SDKs build several objects for each event, which would cost more than all the rest of a step.
"""

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar

import msgspec

from shoal.models.providers.failures import error_in

Json = dict[str, Any]


class Stream(ABC):
    """One reply as it arrives. A server may also ignore the request for a stream, and send the body itself."""

    asks: ClassVar[Json] = {"stream": True}
    """What a request holds to get a stream."""

    def __init__(self) -> None:
        self.body: Json = {}
        self.wrote = False
        """Some output has come."""
        self.is_whole = False
        self.errors: list[Json] = []
        """The first event that reports an error, and all that follow it."""
        self._unread = bytearray()
        self._data = b""
        self._bare = bytearray()
        """JSON outside any event, which is how Gemini ends a stream with an error."""

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if self._is_json() or b"\n" not in chunk:
            return
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._read(line)

    def end(self) -> None:
        """Take what is left. Both this and `feed` may raise anything if the reply is not in the format."""
        if not self._is_json():
            self._read(self._unread)
            self._read(bytearray())
            if self._bare and error_in(event := _decode(self._bare)):
                self.errors.append(event)
            return
        body = _decode(self._unread)
        for event in body if isinstance(body, list) else [body]:
            if error_in(event):
                self.errors.append(event)
            else:
                self._take_body(event)

    def _is_json(self) -> bool:
        return not self.body and not self._data and bytes(self._unread[:4096]).lstrip()[:1] in (b"{", b"[")

    def _read(self, line: bytearray) -> None:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data += value.strip()
        elif name == b"error":  # Older builds of llama.cpp.
            self._data = b'{"error":%b}' % bytes(value)
        elif line.strip() and (self._bare or line.startswith(b"{")):
            self._bare += line
        elif self._data and not line.strip():
            data, self._data = self._data, b""
            if data == b"[DONE]":
                self.is_whole |= self.wrote and isinstance(self, Chat)  # Some servers give no reason for the end.
            elif error_in(event := _decode(data)) or self.errors:
                self.errors.append(event)
            else:
                self._take(event)

    def _take_body(self, body: Json) -> None:
        self.body, self.is_whole = body, True

    @abstractmethod
    def _take(self, event: Json) -> None: ...


class Messages(Stream):
    """Anthropic's format."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}

    def _take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                _extend(self._blocks[event["index"]], event["delta"], ("text", "thinking", "signature", "partial_json"))
            case "content_block_start":
                self._blocks[event["index"]], self.wrote = event["content_block"], True
            case "message_start":
                self.body = event["message"]
            case "message_delta":
                _update(self.body, {name: value for name, value in event.items() if name not in ("type", "delta")})
                _update(self.body, event["delta"])
                if "usage" not in event:
                    self.body["usage"] = None  # The opening count has no output in it.
                self.body["content"] = [self._finished(block) for block in self._blocks.values()]
                self.is_whole = bool(self.body.get("stop_reason"))

    @staticmethod
    def _finished(block: Json) -> Json:
        if written := block.pop("partial_json", ""):
            block["input"] = written  # The text is kept where it was cut off.
            with suppress(ValueError, RecursionError):
                block["input"] = value if isinstance(value := json.loads(written), dict) else written
        return block


class Chat(Stream):
    """Chat Completions, with what OpenRouter and self-hosted servers add to it."""

    asks: ClassVar[Json] = {"stream": True, "stream_options": {"include_usage": True}}

    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"role": "assistant"}
        self._choice: Json = {"index": 0, "message": self._message}
        self._calls: dict[int | None, Json] = {}
        """The latest call at each index."""

    def _take(self, event: Json) -> None:
        choices = event.pop("choices", None) or []
        self.body = self.body or {"choices": [self._choice], "id": "", "model": "", "provider": ""}
        if not self.wrote or event.get("usage"):
            _update(self.body, event | {"object": "chat.completion"})
        for choice in choices[:1]:
            delta = choice.get("delta") or {}
            if isinstance(parts := delta.get("content"), list):  # Mistral's reasoning models send parts.
                delta["content"] = "".join(part.get("text", "") for part in parts)
            self.wrote |= _extend(self._message, delta, ("content", "reasoning", "reasoning_content", "refusal"))
            for call in delta.get("tool_calls") or ():
                self._take_call(call)
            for detail in delta.get("reasoning_details") or ():
                self._take_detail(detail)
            if choice.get("finish_reason"):
                self._choice |= {name: choice.get(name) for name in ("finish_reason", "native_finish_reason")}
                self.is_whole = True

    def _take_call(self, piece: Json) -> None:
        index, function = piece.pop("index", None), piece.pop("function", None) or {}
        call = self._calls.get(index)
        # Some servers give every call the same index, or none.
        if not call or (function.get("name") and (index is None or piece.get("id") not in (None, "", call.get("id")))):
            call = self._calls[index] = {"function": {"name": "", "arguments": ""}}
            self._message.setdefault("tool_calls", []).append(call)
        call |= {name: value for name, value in piece.items() if value and not call.get(name)}
        call["function"]["name"] = call["function"]["name"] or function.get("name") or ""
        if arguments := function.get("arguments"):
            call["function"]["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
        self.wrote = True

    def _take_detail(self, detail: Json) -> None:
        details = self._message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        is_open = not last.get("signature") and "data" not in last
        if is_open and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            _extend(last, detail, ("text", "summary", "signature"))
        else:
            details.append(detail)
        self.wrote = True


class Responses(Stream):
    """OpenAI's Responses, whose last event holds the whole reply."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []

    def _take(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_item.added":
                self.wrote = True
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._take_body(event["response"] | {"output": event["response"].get("output") or self._items})


class Gemini(Stream):
    """Gemini's format, in which each event is a small reply. The request's address asks for the stream."""

    asks: ClassVar[Json] = {}

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[Json] = []
        self._candidate: Json = {"content": {"role": "model", "parts": self._parts}}

    def _take(self, event: Json) -> None:
        for candidate in (event.pop("candidates", None) or [])[:1]:
            for part in (candidate.pop("content", None) or {}).get("parts") or ():
                self._take_part(part)
            candidate.pop("continuationToken", None)  # The SDK would send a further request, which no cap has allowed.
            _update(self._candidate, candidate)
            self.body["candidates"] = [self._candidate]
        _update(self.body, event)
        self.is_whole = "finishReason" in self._candidate or "blockReason" in self.body.get("promptFeedback", {})

    def _take_body(self, body: Json) -> None:
        self._take(body)
        self.is_whole |= self.wrote

    def _take_part(self, part: Json) -> None:
        last = self._parts[-1] if self._parts else {}
        is_open = "text" in last and "thoughtSignature" not in last
        if is_open and "text" in part and bool(last.get("thought")) == bool(part.get("thought")):
            _extend(last, part, ("text", "thoughtSignature"))
        elif any(part.values()):
            self._parts.append(part)
            self.wrote = True


def _decode(data: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # Half of a surrogate pair, or of a UTF-8 sequence.
        return json.loads(data.decode(errors="replace"))


def _extend(whole: Json, piece: Json, names: tuple[str, ...]) -> bool:
    """Add the piece's texts to those so far, and say whether it had any."""
    grew = False
    for name in names:
        if text := piece.get(name):
            whole[name], grew = (whole.get(name) or "") + text, True
    return grew


def _update(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        if name == "usage" and value and whole.get(name):
            _update(whole[name], value)
        elif value is not None:
            whole[name] = value
