"""Carrying a command's connections to the coordinator through actor calls, so that the gateway's keys stay there."""

import asyncio
import itertools
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from shoal.cluster.node_loss import NodeLostError
from shoal.core.protocols import Service
from shoal.sandbox.network.connections import attend

_CHUNK = 64 * 2**10

NodeCall = Callable[..., Awaitable[Any]]


class TunnelEnd:
    """The node's end of a tunnel. One call at most is under way in each direction, which keeps bytes in order."""

    CALLS = frozenset({"accept", "receive", "send", "hang_up"})

    def __init__(self) -> None:
        self._arrivals: dict[int, asyncio.Queue[tuple[int, str]]] = {}
        self._connections: dict[int, tuple[StreamReader, StreamWriter, asyncio.Event]] = {}
        self._numbers = itertools.count()

    @contextmanager
    def services(self, tunnel: int, names: Sequence[str]) -> Iterator[dict[str, Service]]:
        try:
            yield {name: partial(self._hold, tunnel, name) for name in names}
        finally:
            self._arrivals.pop(tunnel, None)

    async def accept(self, tunnel: int) -> tuple[int, str]:
        return await self._arrivals.setdefault(tunnel, asyncio.Queue()).get()

    async def receive(self, number: int) -> bytes:
        with suppress(KeyError, OSError):
            return await self._connections[number][0].read(_CHUNK)
        return b""

    async def send(self, number: int, data: bytes) -> bool:
        """Write to a connection. Returns whether the command still listens."""
        with suppress(KeyError, OSError):
            writer = self._connections[number][1]
            writer.write(data)
            await writer.drain()
            return True
        return False

    async def hang_up(self, number: int) -> None:
        with suppress(KeyError):
            self._connections[number][2].set()

    async def _hold(self, tunnel: int, name: str, reader: StreamReader, writer: StreamWriter) -> None:
        number, ended = next(self._numbers), asyncio.Event()
        self._connections[number] = reader, writer, ended
        self._arrivals.setdefault(tunnel, asyncio.Queue()).put_nowait((number, name))
        try:
            await ended.wait()
        finally:
            del self._connections[number]


async def serve_tunnel(call: NodeCall, tunnel: int, services: Mapping[str, Service]) -> None:
    """Serve the coordinator's end of a tunnel, until cancelled."""
    async with asyncio.TaskGroup() as connections:
        with suppress(NodeLostError):  # The command's own call hears of that too.
            while arrival := await call("accept", tunnel):
                connections.create_task(_connect(call, arrival[0], services[arrival[1]]))


async def _connect(call: NodeCall, number: int, service: Service) -> None:
    loop, (near, far) = asyncio.get_running_loop(), socket.socketpair()
    near.setblocking(False)

    async def inward() -> None:
        with suppress(OSError, NodeLostError):
            while data := await call("receive", number):
                await loop.sock_sendall(near, data)
            near.shutdown(socket.SHUT_WR)

    async def outward() -> None:
        with suppress(NodeLostError):
            with suppress(OSError):
                while (data := await loop.sock_recv(near, _CHUNK)) and await call("send", number, data):
                    pass
                near.shutdown(socket.SHUT_RDWR)
            await call("hang_up", number)

    async def served() -> None:
        with far, suppress(OSError):
            await attend(service, far)

    with near, far:
        async with asyncio.TaskGroup() as parts:
            listening = parts.create_task(inward())
            parts.create_task(served())
            await outward()
            listening.cancel()
