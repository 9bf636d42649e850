"""The HTTP client under a provider's SDK. It streams each call, and gives the SDK the whole reply."""

import json
import re
from types import MappingProxyType
from typing import Any

import httpx2
import msgspec

from shoal.core.conversation import Usage
from shoal.core.text import one_line
from shoal.models.catalog import ModelSpec
from shoal.models.providers.connections import Connections
from shoal.models.providers.failures import CallError
from shoal.models.providers.stops import Stop, stop_in
from shoal.models.wire_formats.anthropic import ANTHROPIC
from shoal.models.wire_formats.chat import CHAT
from shoal.models.wire_formats.gemini import GEMINI
from shoal.models.wire_formats.reception import Reception
from shoal.models.wire_formats.responses import RESPONSES

_FORMATS = MappingProxyType(
    {
        "/messages": ANTHROPIC,
        ":rawPredict": ANTHROPIC,
        "/chat/completions": CHAT,
        "/responses": RESPONSES,
        ":generateContent": GEMINI,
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
        reception = Reception(self._spec, _FORMATS[ending])
        try:
            usage = await reception.read(self, request)
        except CallError as error:
            if error.status == 400 and b"bound to a different conversation" in reception.content:
                return _whole(request, 400, bytes(reception.content))  # pydantic-ai then drops the stale thinking.
            raise
        if stop := stop_in(reception.stream.body):
            raise SpoiltError(stop, self._spec, usage)
        return _whole(request, 200, json.dumps(reception.stream.body).encode())


def _streamed(request: httpx2.Request, ending: str) -> httpx2.Request:
    url, content = request.url, request.content
    if asks := _FORMATS[ending].stream.asks:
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
