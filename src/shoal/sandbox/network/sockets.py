"""Helpers for sockets on the event loop: Unix paths of any length, a bounded server, and a two-way copy."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

from shoal.sandbox.mounts.paths import closed_after

BACKLOG = 1024
_CHUNK = 2**16
_Handler = Callable[[socket.socket], Awaitable[None]]


def listen_at(path: Path) -> socket.socket:
    """A listening Unix socket, in place of any that a killed session left. `path` may be longer than 108 bytes."""
    path.unlink(missing_ok=True)
    with closed_after(os.open(path.parent, os.O_PATH)) as folder, ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")
        path.chmod(0o600)
        listener.listen(BACKLOG)
        on_failure.pop_all()
    return listener


def connect_to(path: Path) -> socket.socket:
    """A connection to a Unix socket. This never waits: such a socket takes a connection at once or not at all."""
    with closed_after(os.open(path, os.O_PATH)) as file, ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.setblocking(False)
        connection.connect(f"/proc/self/fd/{file}")
        on_failure.pop_all()
    return connection


def serve(listener: socket.socket, handle: _Handler, most: int, closing: AsyncExitStack) -> None:
    """Handle connections until `closing` ends. Those beyond `most` wait in the kernel's queue."""
    task = asyncio.create_task(_accept(closing.enter_context(listener), handle, most))
    closing.push_async_callback(asyncio.wait, [task])
    closing.callback(task.cancel)


def serve_at(path: Path, handle: _Handler, most: int, closing: AsyncExitStack) -> Path:
    """Like `serve`, on a new Unix socket. Returns its path."""
    closing.callback(path.unlink, missing_ok=True)
    serve(listen_at(path), handle, most, closing)
    return path


async def _accept(listener: socket.socket, handle: _Handler, most: int) -> None:
    places = asyncio.Semaphore(most)

    async def attend(client: socket.socket) -> None:
        with suppress(OSError):
            await handle(client)

    def start(client: socket.socket) -> None:
        def leave(_: object) -> None:
            client.close()
            places.release()

        client.setblocking(False)
        group.create_task(attend(client)).add_done_callback(leave)

    listener.setblocking(False)
    async with asyncio.TaskGroup() as group:
        while True:
            await places.acquire()
            await readable(listener)
            try:
                start(listener.accept()[0])
            except OSError:  # Out of descriptors, most likely.
                places.release()
                await asyncio.sleep(0.1)


async def readable(source: socket.socket | int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source)


async def splice(client: socket.socket, server: socket.socket, idle: float | None = None) -> None:
    """Copy both ways until the server has ended, or nothing has moved for `idle` seconds."""
    loop = asyncio.get_running_loop()

    async def copy(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := await loop.sock_recv(source, _CHUNK):
                if idle and not limit.expired():
                    limit.reschedule(loop.time() + idle)
                await loop.sock_sendall(target, data)
                await asyncio.sleep(0)  # Neither call yields while data flows.
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    with suppress(TimeoutError):
        async with asyncio.timeout(idle) as limit, asyncio.TaskGroup() as group:
            upward = group.create_task(copy(client, server))
            await copy(server, client)
            upward.cancel()
