"""Serving the connections that one command makes to Shoal."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from shoal.core.protocols import Service
from shoal.sandbox.network.sockets import serve_at

_MOST_CONNECTIONS = 32
_LONGEST_LINE = 16 * 2**20


@asynccontextmanager
async def serving(services: Mapping[str, Service], folder: Path) -> AsyncIterator[dict[str, Path]]:
    """Yields `Command.ports`. The sockets are in `folder`, which no command sees."""
    async with AsyncExitStack() as closing:
        yield {
            name: serve_at(folder / f"{secrets.token_hex(4)}.sock", partial(attend, each), _MOST_CONNECTIONS, closing)
            for name, each in services.items()
        }


async def attend(service: Service, client: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=client.dup(), limit=_LONGEST_LINE)
    try:
        await service(reader, writer)
    finally:
        writer.close()
