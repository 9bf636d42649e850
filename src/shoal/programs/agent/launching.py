"""One launch of a program: its command, and the connections that it makes."""

import asyncio
import hmac
import os
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from shoal.agents.role_setup import RoleSetup
from shoal.agents.tools.base import Call
from shoal.core.errors import ToolError
from shoal.core.protocols import CommandResult
from shoal.core.text import encode
from shoal.core.wire import WireReply, WireRequest
from shoal.programs.agent.http_gateway import serve_gateway
from shoal.programs.agent.listening import Listener, NoRoomError, out_of_steps
from shoal.programs.agent.script import DOOR_PORT, END, GATEWAY_PORT, TALK, TOOLS, prompt_file, starting_script
from shoal.programs.agent.team_calls import TeamCalls
from shoal.programs.drivers.base import Launch
from shoal.programs.drivers.program import Program

T = TypeVar("T")

_NO_LIMIT = 10.0**9
_STDERR_BYTES = 4000
_STRAGGLER_SECONDS = 30
_SECONDS_BETWEEN_SAVES = 60
_SECONDS_TO_EXIT = 3
"""For a program whose report has used up a cap. It is often its last, and then its work can still be handed in."""
_KILLED = 137


class Launching:
    def __init__(
        self,
        program: Program,
        launch: Launch,
        role_setup: RoleSetup,
        call: Call,
        calls: TeamCalls,
        listener: Listener,
        steps: int,
    ) -> None:
        """`steps` is how many requests it may make."""
        self._program, self._launch, self._role_setup, self._call = program, launch, role_setup, call
        self._calls, self._listener, self._steps = calls, listener, steps
        self._provider = call.hub.provider(call.task.agent)
        self._trouble: asyncio.Future[CommandResult] = asyncio.get_running_loop().create_future()
        self._is_connected = False
        self._heard_out = asyncio.Event()
        self._relays: set[asyncio.Task[WireReply]] = set()
        self._last_sign = time.monotonic()
        self._git_base = call.working_copy.change.base
        self.requests = 0

    async def run(self, login: Mapping[str, str]) -> CommandResult:
        """Raises what ends the task or the run, once the program has been ended."""
        workspace = self._call.working_copy.workspace
        await workspace.write(prompt_file(self._launch), encode(self._launch.prompt.replace("\0", "")))
        services = {DOOR_PORT: self._door} | ({} if self._program.login else {GATEWAY_PORT: self._gateway})
        script = starting_script(self._program, self._launch, login)
        running = workspace.run(script, _NO_LIMIT, _STDERR_BYTES, needs=self._role_setup.needs, services=services)
        endings = running, self._silence(), self._lack_of_room(), self._lingering(), self._saving()
        rivals = [self._trouble, *map(asyncio.create_task, endings)]
        stragglers: list[asyncio.Task[WireReply]] = []
        try:
            await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
            ended = next(each for each in rivals if each.done()).result()
            if stragglers := list(self._relays):  # One that is cut off stays charged at its worst case.
                await asyncio.wait(stragglers, timeout=_STRAGGLER_SECONDS)
            return ended
        finally:
            pending: set[asyncio.Future[Any]] = {*rivals, *stragglers, *self._relays}
            for each in pending:
                each.cancel()
            await asyncio.gather(*pending, return_exceptions=True)

    async def _guarded(self, work: Awaitable[T]) -> T:
        """What goes wrong on Shoal's side of a connection ends the launch. The program is not asked to cope."""
        try:
            return await work
        except Exception as error:
            if not self._trouble.done():
                self._trouble.set_exception(error)
            await asyncio.Event().wait()
            raise

    async def _silence(self) -> CommandResult:
        limit = self._launch.command_seconds * 1.1
        while time.monotonic() - self._last_sign <= limit:
            await asyncio.sleep(min(10, limit / 4))
            if self._relays or self._calls.is_busy or not self._is_connected:
                self._last_sign = time.monotonic()
        return CommandResult(_KILLED, "", f"gave no sign of life for {limit:g} s")

    async def _saving(self) -> CommandResult:
        """Never ends. A program may report no steps at all, and a kill would then lose the whole launch."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            with suppress(ToolError):
                await self._call.working_copy.save()

    async def _lingering(self) -> CommandResult:
        """An ACP agent may stay on after its turn, and after the end of its input."""
        await (self._heard_out if self._program.driver.stdin == "talk" else asyncio.Event()).wait()
        await asyncio.sleep(_SECONDS_TO_EXIT)
        return CommandResult(0, "")

    async def _lack_of_room(self) -> CommandResult:
        await self._listener.no_room.wait()
        await asyncio.sleep(_SECONDS_TO_EXIT)
        raise NoRoomError

    async def _gateway(self, reader: StreamReader, writer: StreamWriter) -> None:
        async def relay(request: WireRequest) -> WireReply:
            self._relays.add(task := asyncio.create_task(self._relay(request)))
            task.add_done_callback(self._relays.discard)
            # A request that was sent is paid for, whether or not the program still waits.
            return await self._guarded(asyncio.shield(task))

        await serve_gateway(reader, writer, self._launch.key, relay)

    async def _relay(self, request: WireRequest) -> WireReply:
        self.requests += 1
        if self.requests > self._steps:
            raise out_of_steps(self._role_setup)
        key = f"{self._call.key}.{self.requests}"
        await self._call.working_copy.save()
        reply = await self._provider.relay(key, request)
        self._last_sign = time.monotonic()
        self._call.slot.show_wait()
        return reply

    async def _door(self, reader: StreamReader, writer: StreamWriter) -> None:
        try:
            purpose, key, folder = (await reader.readline()).removesuffix(b"\n").split(b" ", 2)
        except ValueError:
            return
        if not hmac.compare_digest(key, self._launch.key.encode()):
            return
        if purpose == TOOLS.encode():
            from shoal.programs.agent.tool_server import serve_tools  # Takes a second.

            await serve_tools(reader, writer, self._role_setup.schemas, lambda *call: self._guarded(self._tool(*call)))
        elif purpose == TALK.encode() and not self._is_connected:
            self._is_connected, self._last_sign = True, time.monotonic()
            await self._guarded(self._listen(replace(self._launch, workspace=os.fsdecode(folder)), reader, writer))
            self._heard_out.set()
        elif purpose == END.encode():
            await self._heard_out.wait()

    async def _tool(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        if self._calls.count >= self._role_setup.limits.steps:
            raise out_of_steps(self._role_setup)
        self._listener.has_worked = True
        text, failed = await self._calls.call(name, arguments)
        working_copy = self._call.working_copy
        if self._role_setup.role.follows_trunk:
            await working_copy.follow()
        if working_copy.change.base != self._git_base:  # Any command brings git's HEAD along with the files.
            self._git_base = working_copy.change.base
            await working_copy.workspace.run(":", self._role_setup.limits.command_time, 500)
        self._last_sign = time.monotonic()
        return text, failed

    async def _listen(self, launch: Launch, reader: StreamReader, writer: StreamWriter) -> None:
        with suppress(ConnectionError):
            async for sign in self._program.driver.talk(launch, reader, writer):
                self._last_sign = time.monotonic()
                await self._listener.note(sign)
                self._call.slot.show_wait()
                await asyncio.sleep(0)  # A reader that has lines in store never yields.
