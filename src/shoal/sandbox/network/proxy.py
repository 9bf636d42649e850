import asyncio
import errno
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import h11

from shoal.sandbox.network.hosts import AllowList, host_and_port, is_barred, plain_address
from shoal.sandbox.network.registry_relay import RegistryRelay
from shoal.sandbox.network.sockets import serve_at, splice

_MOST_HEAD = 2**16
_MOST_CONNECTIONS = 512
_MOST_NOTES = 20
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 300
_CHUNK = 2**12
_BAD_REQUEST = "This proxy takes CONNECT, or a request for an http:// URL"
_CONNECTED = b"HTTP/1.1 200 Connected\r\n\r\n"
_REPLACED = (b"host", b"connection", b"keep-alive")


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        # Of a refused CONNECT, clients show the status line at most.
        head = f"HTTP/1.1 {status.value} {reason}\r\nContent-Type: text/plain\r\nContent-Length: {len(reason) + 1}"
        self.response = f"{head}\r\nConnection: close\r\n\r\n{reason}\n".encode()


class Proxy:
    """The HTTP proxy through which sandboxes reach `allow_hosts` and the user's registries, and no other hosts."""

    def __init__(
        self, allowed: AllowList | None, path: Path, tell: Callable[[str], None], relay: RegistryRelay | None = None
    ) -> None:
        """`allowed` is None for commands that could reach every host anyway."""
        self._allowed, self._path, self._tell, self.relay = allowed, path, tell, relay
        self._told: set[str] = set()
        self._socket: Path | None = None
        self._closing = AsyncExitStack()

    def started(self) -> Path:
        """Returns its Unix socket, which is opened on first use."""
        self._socket = self._socket or serve_at(self._path, self._attend, _MOST_CONNECTIONS, self._closing)
        return self._socket

    async def close(self) -> None:
        await self._closing.aclose()
        if self.relay:
            await self.relay.close()

    async def _attend(self, client: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            request, rest = await _read_request(client)
            host, port, forwarded = _route(request)
            if self.relay and (origin := await self.relay.client.origin_at(host, port)):
                if not forwarded:
                    await loop.sock_sendall(client, _CONNECTED)
                await self.relay.attend(origin, client, forwarded and forwarded + rest)
                return
            server = await self._connect(host, port)
        except _RefusedError as refusal:
            await loop.sock_sendall(client, refusal.response)
            return
        with server:
            if not forwarded:
                await loop.sock_sendall(client, _CONNECTED)
            async with asyncio.timeout(_IDLE_SECONDS):
                await loop.sock_sendall(server, forwarded + rest)
            await splice(client, server, _IDLE_SECONDS)

    async def _connect(self, host: str, port: int) -> socket.socket:
        loop, name = asyncio.get_running_loop(), f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        # Before any look-up, which could itself carry data out.
        if self._allowed and not self._allowed.allows(host, port):
            raise self._refusal(f"{name} is {'none of your registries, and ' if self.relay else ''}not in allow_hosts")
        with suppress(OSError):
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            usable = [each for each in found if not is_barred(str(each[4][0])) and not _is_own(str(each[4][0]))]
            if not usable:
                raise self._refusal(f"{name} leads to this machine or to an address that is never allowed")
            for family, _, _, _, address in usable:
                with suppress(OSError), socket.socket(family) as server:
                    server.setblocking(False)
                    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    async with asyncio.timeout(_CONNECT_SECONDS):
                        await loop.sock_connect(server, address)
                    return server.dup()
        raise self._refusal(f"{name} is allowed, but cannot be reached from this machine", HTTPStatus.BAD_GATEWAY)

    def _refusal(self, reason: str, status: HTTPStatus = HTTPStatus.FORBIDDEN) -> _RefusedError:
        if reason not in self._told and len(self._told) < _MOST_NOTES:
            self._told.add(reason)
            last = " Further ones are not reported." if len(self._told) == _MOST_NOTES else ""
            self._tell(f"A command's connection failed: {reason}.{last}")
        return _RefusedError(status, reason)


async def _read_request(client: socket.socket) -> tuple[h11.Request, bytes]:
    """The head of the first request, and the bytes that came after it."""
    connection = h11.Connection(h11.SERVER, max_incomplete_event_size=_MOST_HEAD)
    try:
        async with asyncio.timeout(_HEAD_SECONDS):
            while (event := connection.next_event()) is h11.NEED_DATA:
                connection.receive_data(await asyncio.get_running_loop().sock_recv(client, _CHUNK))
    except h11.RemoteProtocolError as error:
        status = HTTPStatus(error.error_status_hint)
        is_long = status == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        raise _RefusedError(status, "The headers are too long" if is_long else _BAD_REQUEST) from None
    if not isinstance(event, h11.Request):
        raise ConnectionResetError
    return event, connection.trailing_data[0]


def _route(request: h11.Request) -> tuple[str, int, bytes]:
    """The host, the port, and the head to send there, which is empty for a tunnel."""
    with suppress(ValueError):
        host, port = host_and_port(target := request.target.decode())
        if request.method == b"CONNECT":
            return host, port or 443, b""
        if (url := urlsplit(target)).scheme == "http" and url.netloc:
            path = target.partition(f"//{url.netloc}")[2].removeprefix("/")
            lines = [b"%b /%b HTTP/%b" % (request.method, path.encode(), request.http_version)]
            lines.append(f"Host: {url.netloc.rpartition('@')[2]}".encode())
            for name, value in request.headers.raw_items():
                if name.lower() not in _REPLACED and not name.lower().startswith(b"proxy-"):
                    lines.append(name + b": " + value)
            # The client's next request may be for another host.
            return host, port or 80, b"\r\n".join([*lines, b"Connection: close", b"", b""])
    raise _RefusedError(HTTPStatus.BAD_REQUEST, _BAD_REQUEST)


def _is_own(text: str) -> bool:
    """Whether an address is this machine's, which only those can be bound. In doubt, it is."""
    address = plain_address(text)
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as trial:
            trial.bind((str(address), 0))
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True
