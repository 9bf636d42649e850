"""The HTTP proxy through which sandboxes reach the hosts of `allow_hosts` and the user's registries, and no others."""

import asyncio
import errno
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from shoal.sandbox.network.hosts import AllowList, host_and_port, is_barred, plain_address
from shoal.sandbox.network.registry_relay import Relay
from shoal.sandbox.network.sockets import listen_at, serve, splice

_MOST_HEAD = 2**16
_MOST_CONNECTIONS = 512
_MOST_NOTES = 20
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 300
_REQUEST = re.compile(r"CONNECT ([!-~]+) HTTP/1\.[01]|([A-Z]+) (?i:http)://([^\s/?#]+)(\S*) (HTTP/1\.[01])")
_CONNECTED = b"HTTP/1.1 200 Connected\r\n\r\n"
_REPLACED = ("host:", "connection:", "keep-alive:", "proxy-")


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        # Of a refused CONNECT, clients show the status line at most.
        head = f"HTTP/1.1 {status.value} {reason}\r\nContent-Type: text/plain\r\nContent-Length: {len(reason) + 1}"
        self.response = f"{head}\r\nConnection: close\r\n\r\n{reason}\n".encode()


class Proxy:
    def __init__(
        self, allowed: AllowList | None, path: Path, tell: Callable[[str], None], relay: Relay | None = None
    ) -> None:
        """`allowed` is None for commands that could reach every host anyway."""
        self._allowed, self._path, self._tell, self.relay = allowed, path, tell, relay
        self._told: set[str] = set()
        self._serving: tuple[socket.socket, asyncio.Task[None]] | None = None

    def started(self) -> Path:
        """Its Unix socket."""
        if not self._serving:
            listener = listen_at(self._path)
            self._serving = listener, asyncio.create_task(serve(listener, self._attend, _MOST_CONNECTIONS))
        return self._path

    async def close(self) -> None:
        if self._serving:
            (listener, task), self._serving = self._serving, None
            task.cancel()
            await asyncio.wait([task])
            listener.close()
            self._path.unlink(missing_ok=True)
        if self.relay:
            await self.relay.close()

    async def _attend(self, client: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            head, rest = await _read_head(client)
            host, port, forwarded = _parse(head)
            if self.relay and (origin := await self.relay.origin_at(host, port)):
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


async def _read_head(client: socket.socket) -> tuple[str, bytes]:
    data = bytearray()
    async with asyncio.timeout(_HEAD_SECONDS):
        while b"\r\n\r\n" not in data:
            if len(data) >= _MOST_HEAD:
                raise _RefusedError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are too long")
            if not (more := await asyncio.get_running_loop().sock_recv(client, _MOST_HEAD - len(data))):
                raise ConnectionResetError
            data += more
    head, _, rest = bytes(data).partition(b"\r\n\r\n")
    return head.decode("latin-1"), rest


def _parse(head: str) -> tuple[str, int, bytes]:
    """The host, the port, and the head to send there, which is empty for a tunnel."""
    first, *headers = head.split("\r\n")
    with suppress(ValueError):
        if request := _REQUEST.fullmatch(first):
            tunnel, method, authority, path, version = request.groups()
            host, port = host_and_port(tunnel or authority)
            if tunnel:
                return host, port or 443, b""
            lines = [f"{method} /{path.removeprefix('/')} {version}", f"Host: {authority.rpartition('@')[2]}"]
            lines += [header for header in headers if not header.lower().startswith(_REPLACED)]
            # The client's next request may be for another host.
            return host, port or 80, "\r\n".join([*lines, "Connection: close", "", ""]).encode("latin-1")
    raise _RefusedError(HTTPStatus.BAD_REQUEST, "This proxy takes CONNECT, or a request for an http:// URL")


def _is_own(text: str) -> bool:
    """Only this machine's addresses can be bound. In doubt, it is one of them."""
    address = plain_address(text)
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as trial:
            trial.bind((str(address), 0))
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True
