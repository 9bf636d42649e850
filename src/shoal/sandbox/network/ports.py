import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from shoal.sandbox.base import Command
from shoal.sandbox.network.sockets import BACKLOG, connect_to, readable, serve, splice

_FIRST_PORT = 61_731
"""Above the range that the kernel picks from, and no program's habit."""
_MOST_CONNECTIONS = 128


class Ports:
    """`Command.ports`: TCP ports on a command's loopback that lead to Unix sockets of the host.

    Shoal itself holds the listening sockets and copies the bytes, so nothing is added to what the command sees or runs.
    """

    def __init__(self, command: Command, closing: AsyncExitStack, *, own_network: bool) -> None:
        self._closing, self._output = closing, command.output
        self._numbers: dict[Path, int] = {}
        for number, path in enumerate(dict.fromkeys(command.ports.values()), _FIRST_PORT):
            if own_network:
                self._numbers[path] = number
            else:
                listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
                self._numbers[path] = listener.getsockname()[1]
                serve(listener, partial(_forward, path), _MOST_CONNECTIONS, closing)
        if own_network:
            self._numbers |= {path: number for number, path in command.fixed_ports.items()}
        self.variables = {name: f"http://127.0.0.1:{self._numbers[path]}" for name, path in command.ports.items()}
        self.options: list[str] = []
        """For bubblewrap: to report on the sandbox, and to hold the script back until `open` is done."""
        self.descriptors: list[int] = []
        if own_network and command.ports:
            self._report, self._reporting = map(closing.enter_context, socket.socketpair())
            self._release, waiting = map(closing.enter_context, socket.socketpair())
            self.descriptors = [self._reporting.fileno(), waiting.fileno()]
            self.options = ["--info-fd", str(self._reporting.fileno()), "--block-fd", str(waiting.fileno())]

    async def open(self) -> bool:
        """Open the ports, once bubblewrap has been started. If it fails, the command's output says why."""
        if not self.options:
            return True
        self._reporting.close()
        ours, theirs = socket.socketpair()
        argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("listener.py"))]
        with ours:
            with theirs, self._output.open("ab") as output:
                argv += map(str, self._numbers.values())
                helper = subprocess.Popen(
                    argv, stdin=self._report.fileno(), stdout=theirs.fileno(), stderr=output, start_new_session=True
                )
            try:
                await readable(ours)
                _, received, _, _ = socket.recv_fds(ours, 1, len(self._numbers))
            finally:
                helper.kill()
                helper.wait()
        for descriptor, path in zip(received, self._numbers, strict=False):
            os.set_inheritable(descriptor, False)
            serve(socket.socket(fileno=descriptor), partial(_forward, path), _MOST_CONNECTIONS, self._closing)
        if len(received) < len(self._numbers):
            return False
        self._release.close()
        return True

    async def open_in(self, pid: int) -> bool:
        """Like `open`, for a sandbox that does not report on itself."""
        self._reporting.sendall(b'"child-pid": %d' % pid)
        return await self.open()


async def _forward(path: Path, client: socket.socket) -> None:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connect_to(path) as server:
        await splice(client, server)
