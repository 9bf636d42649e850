"""The HTTP client under a provider's SDK. It streams each call, and gives the SDK the whole reply."""

import json
import re
from contextlib import suppress
from types import MappingProxyType
from typing import Any

import httpx2
import msgspec

from shoal.core.conversation import Usage
from shoal.core.text import one_line
from shoal.models import streams
from shoal.models.catalog import ModelSpec
from shoal.models.connections import Connections
from shoal.models.failures import CallError, classify
from shoal.models.relay.anthropic import ANTHROPIC
from shoal.models.relay.chat import CHAT
from shoal.models.relay.gemini import GEMINI
from shoal.models.relay.responses import RESPONSES
from shoal.models.relay.vetting import MALFORMED, Json, WireFormat, is_sound
from shoal.models.stops import Stop, stop_in

_FORMATS: MappingProxyType[str, tuple[type[streams.Stream], WireFormat]] = MappingProxyType(
    {
        "/messages": (streams.Messages, ANTHROPIC),
        ":rawPredict": (streams.Messages, ANTHROPIC),
        "/chat/completions": (streams.Chat, CHAT),
        "/responses": (streams.Responses, RESPONSES),
        ":generateContent": (streams.Gemini, GEMINI),
    }
)
"""By the end of a call's path."""
_STREAMED_AT = MappingProxyType({":rawPredict": ":streamRawPredict", ":generateContent": ":streamGenerateContent"})
_BODY = msgspec.json.Decoder(dict[str, msgspec.Raw])


class SpoiltError(CallError):
    """The provider withheld or spoilt a reply."""

    def __init__(self, stop: Stop, spec: ModelSpec, usage: Usage | None) -> None:
        super().__init__("broken", one_line(spec.redact(stop.words), 400), billed=True, usage=usage)
        self.stop = stop.kind


class Streaming(Connections):
    """A failed call raises `CallError`, which an SDK may wrap in an error of its own."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._may_stream = True

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        ending = next((ending for ending in _FORMATS if request.url.path.endswith(ending)), "")
        if not ending:
            return await super().send(request, **options)
        if not self._may_stream:
            return await self._call(request, ending)
        try:
            return await self._call(_streamed(request, ending), ending)
        except CallError as error:
            if not _refuses_streams(error):
                raise
        response = await self._call(request, ending)
        self._may_stream = False
        return response

    async def _call(self, request: httpx2.Request, ending: str) -> httpx2.Response:
        form, wire = _FORMATS[ending]
        stream = form()
        failure, error_body = CallError("broken", "the reply was cut short", billed=True), bytearray()
        response = None

        def take(opened: httpx2.Response, chunk: bytes) -> None:
            nonlocal response
            response = opened
            (stream.feed if opened.is_success else error_body.extend)(chunk)

        try:
            try:
                response = await self.receive(request, take)
            except CallError as error:  # The reply, or the provider's own error, may have come before it.
                failure = error
            with suppress(*MALFORMED):
                stream.end()
        except MALFORMED:
            failure = CallError("broken", "the reply is not in the provider's format", billed=True)
        if response and not response.is_success:
            if response.status_code == 400 and b"bound to a different conversation" in error_body:
                return _whole(request, 400, bytes(error_body))  # pydantic-ai asks again, without the stale thinking.
            raise classify(response.status_code, error_body, response.headers, self._spec.redact)
        if stream.errors:
            usage = _usage(wire, stream.errors)
            raise classify(None, stream.errors[0], {}, self._spec.redact, wrote=stream.wrote, usage=usage)
        if not stream.is_whole:
            raise failure
        if stop := stop_in(stream.body):
            raise SpoiltError(stop, self._spec, _usage(wire, [stream.body]))
        return _whole(request, 200, json.dumps(stream.body).encode())


def _streamed(request: httpx2.Request, ending: str) -> httpx2.Request:
    url, content = request.url, request.content
    if asks := _FORMATS[ending][0].asks:
        content = msgspec.json.encode(_BODY.decode(content) | asks)
    if ending in _STREAMED_AT:
        url = httpx2.URL(str(url).replace(ending, _STREAMED_AT[ending]))
        url = url if asks else url.copy_add_param("alt", "sse")
    headers = request.headers.copy()
    headers["content-length"] = str(len(content))
    return httpx2.Request("POST", url, headers=headers, content=content, extensions=request.extensions)


def _refuses_streams(error: CallError) -> bool:
    """As OpenAI does for some models until an account is verified, and older self-hosted servers with tools."""
    about = r"\bstream(ing|_options)?\b" if error.kind == "rejected" else "tools with stream"
    return not error.billed and bool(re.search(about, error.detail, re.IGNORECASE))


def _whole(request: httpx2.Request, status: int, body: bytes) -> httpx2.Response:
    return httpx2.Response(status, headers={"content-type": "application/json"}, content=body, request=request)


def _usage(wire: WireFormat, events: list[Json]) -> Usage | None:
    with suppress(*MALFORMED):
        if (usage := wire.usage(events)) and is_sound(usage):
            return usage
    return None
