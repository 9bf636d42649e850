"""The HTTP side of the gateway: where a program finds what it takes for its provider."""

import hmac
import json
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import parse_qs

import h11

from shoal.core.wire import WireReply, WireRequest
from shoal.models.wire_formats.anthropic import ANTHROPIC

LARGEST_HEAD = 64 * 2**10
LARGEST_BODY = 32 * 2**20
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        body = ANTHROPIC.error(status, f"Shoal's gateway {reason}.")  # Every client finds the message in this form.
        headers = {"content-type": "application/json", "connection": "close"}
        self.reply = WireReply(status, headers, json.dumps(body).encode())


async def serve_gateway(
    reader: StreamReader, writer: StreamWriter, key: str, forward: Callable[[WireRequest], Awaitable[WireReply]]
) -> None:
    """Serve one connection. A request that lacks `key` is refused, and never reaches `forward`."""
    client = _Client(reader, writer)
    with suppress(ConnectionError, h11.LocalProtocolError):
        try:
            while request := await client.request(key):
                await client.answer(await forward(request))
        except _RefusedError as refusal:
            await client.answer(refusal.reply)
            await client.drain_input()


class _Client:
    def __init__(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=LARGEST_HEAD)
        self._method = ""

    async def request(self, key: str) -> WireRequest | None:
        """The next request, or None once the connection is over."""
        if self._http.our_state is h11.MUST_CLOSE:
            return None
        if self._http.our_state is h11.DONE:
            self._http.start_next_cycle()
        if not isinstance(head := await self._next_event(), h11.Request):
            return None
        self._method, target = head.method.decode(), head.target.decode("latin-1")
        headers: dict[str, str] = {}
        for name, value in ((name.decode(), value.decode("latin-1")) for name, value in head.headers):
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        _check(target, headers, key)
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            _check_size(len(body))
        return WireRequest(self._method, target, headers, bytes(body))

    async def answer(self, reply: WireReply) -> None:
        headers = [*reply.headers.items(), ("content-length", str(len(reply.body)))]
        self._write(h11.Response(status_code=reply.status, headers=headers))
        if self._method != "HEAD":
            self._write(h11.Data(reply.body))
        self._write(h11.EndOfMessage())
        await self._writer.drain()

    async def drain_input(self) -> None:
        """Read the rest, since a client that is cut off while it still sends would never read why."""
        self._writer.write_eof()
        left = 2 * LARGEST_BODY
        while left > 0 and (data := await self._reader.read(LARGEST_HEAD)):
            left -= len(data)

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(LARGEST_HEAD))
        except h11.RemoteProtocolError as error:
            raise _RefusedError(error.error_status_hint, "cannot read this request as HTTP/1.1") from None
        return event

    def _write(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")


def _check(target: str, headers: dict[str, str], key: str) -> None:
    offered = [headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS]
    offered += parse_qs(target.partition("?")[2]).get("key", [])
    if not any(hmac.compare_digest(each.encode(), key.encode()) for each in offered):
        raise _RefusedError(401, "wants the key that the program was started with")
    if "websocket" in headers.get("upgrade", "").lower():
        raise _RefusedError(426, "does not serve WebSockets")  # The status on which Codex falls back to HTTP.
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise _RefusedError(415, "does not take compressed requests")
    _check_size(int(headers.get("content-length", 0)))


def _check_size(length: int) -> None:
    if length > LARGEST_BODY:
        raise _RefusedError(413, f"takes requests of up to {LARGEST_BODY >> 20} MB")
