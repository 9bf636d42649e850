"""Serving the connections that one command makes to Shoal."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from shoal.core.protocols import Service
from shoal.sandbox.network.sockets import listen_at, serve

_MOST_CONNECTIONS = 32
_LONGEST_LINE = 16 * 2**20


@asynccontextmanager
async def serving(services: Mapping[str, Service], folder: Path) -> AsyncIterator[dict[str, Path]]:
    """Yields `Command.ports`. The sockets are in `folder`, which no command sees."""
    async with AsyncExitStack() as closing:
        ports = {}
        for name, service in services.items():
            path = ports[name] = folder / f"{secrets.token_hex(4)}.sock"
            listener = closing.enter_context(listen_at(path))
            closing.callback(path.unlink, missing_ok=True)
            task = asyncio.create_task(serve(listener, partial(attend, service), _MOST_CONNECTIONS))
            closing.push_async_callback(asyncio.wait, [task])
            closing.callback(task.cancel)
        yield ports


async def attend(service: Service, client: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=client.dup(), limit=_LONGEST_LINE)
    try:
        await service(reader, writer)
    finally:
        writer.close()
