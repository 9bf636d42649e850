"""Serving the connections that one command makes to Shoal."""

import asyncio
import secrets
import socket
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from shoal.core.protocols import Service
from shoal.sandbox.network.sockets import serve_at

_MOST_CONNECTIONS = 32
_LONGEST_LINE = 16 * 2**20


def serve_each(services: Mapping[str, Service], folder: Path, closing: AsyncExitStack) -> dict[str, Path]:
    """Serve until `closing` ends. Returns `Command.ports`. The sockets are in `folder`, which no command sees."""
    return {
        name: serve_at(folder / f"{secrets.token_hex(4)}.sock", partial(attend, each), _MOST_CONNECTIONS, closing)
        for name, each in services.items()
    }


async def attend(service: Service, client: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=client.dup(), limit=_LONGEST_LINE)
    try:
        await service(reader, writer)
    finally:
        writer.close()
