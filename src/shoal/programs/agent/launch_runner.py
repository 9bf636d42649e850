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
from shoal.programs.agent.output_recorder import NoRoomError, OutputRecorder, out_of_steps
from shoal.programs.agent.script import CONTROL_PORT, END, GATEWAY_PORT, TALK, TOOLS, prompt_file, starting_script
from shoal.programs.agent.team_calls import TeamCalls
from shoal.programs.drivers.base import Launch
from shoal.programs.gateway.server import serve_gateway

T = TypeVar("T")

_NO_LIMIT = 10.0**9
_STDERR_BYTES = 4000
_STRAGGLER_SECONDS = 30
_SECONDS_BETWEEN_SAVES = 60
_SECONDS_TO_EXIT = 3
"""The wait for a program whose report has used up a cap. If that was its last, its work can still be handed in."""
_KILLED = 137


class LaunchRunner:
    """Runs one launch of a program and serves its connections. `steps` is how many requests it may make."""

    def __init__(
        self, launch: Launch, role_setup: RoleSetup, call: Call, calls: TeamCalls, recorder: OutputRecorder, steps: int
    ) -> None:
        assert role_setup.model.program
        self._program, self._launch, self._role_setup, self._call = role_setup.model.program, launch, role_setup, call
        self._calls, self._recorder, self._steps = calls, recorder, steps
        self._provider = call.hub.models.provider(call.task.agent)
        self._failure: asyncio.Future[CommandResult] = asyncio.get_running_loop().create_future()
        self._is_connected = False
        self._output_ended = asyncio.Event()
        self._in_flight: set[asyncio.Task[WireReply]] = set()
        self._last_active = time.monotonic()
        self._git_base = call.working_copy.change.base
        self.requests = 0

    async def run(self, login: Mapping[str, str]) -> CommandResult:
        """Run the program to its end. What ends the task or the run is raised once the program has been ended."""
        workspace = self._call.working_copy.workspace
        await workspace.write(prompt_file(self._launch), encode(self._launch.prompt.replace("\0", "")))
        services = {CONTROL_PORT: self._control} | ({} if self._program.login else {GATEWAY_PORT: self._gateway})
        script = starting_script(self._program, self._launch, login)
        running = workspace.run(script, _NO_LIMIT, _STDERR_BYTES, needs=self._role_setup.needs, services=services)
        watches = running, self._silence(), self._lack_of_room(), self._lingering(), self._saving()
        endings = [self._failure, *map(asyncio.create_task, watches)]
        stragglers: list[asyncio.Task[WireReply]] = []
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            ended = next(each for each in endings if each.done()).result()
            if stragglers := list(self._in_flight):  # One that is cut off stays charged at its worst case.
                await asyncio.wait(stragglers, timeout=_STRAGGLER_SECONDS)
            return ended
        finally:
            pending: set[asyncio.Future[Any]] = {*endings, *stragglers, *self._in_flight}
            for each in pending:
                each.cancel()
            await asyncio.gather(*pending, return_exceptions=True)

    async def _guarded(self, work: Awaitable[T]) -> T:
        """Await Shoal's side of a connection. An error there ends the launch, and never reaches the program."""
        try:
            return await work
        except Exception as error:
            if not self._failure.done():
                self._failure.set_exception(error)
            await asyncio.Event().wait()
            raise

    async def _silence(self) -> CommandResult:
        limit = self._launch.command_seconds * 1.1
        while time.monotonic() - self._last_active <= limit:
            await asyncio.sleep(min(10, limit / 4))
            if self._in_flight or self._calls.is_busy or not self._is_connected:
                self._last_active = time.monotonic()
        return CommandResult(_KILLED, "", f"gave no sign of life for {limit:g} s")

    async def _saving(self) -> CommandResult:
        """Save the files for ever. A program may report no steps, and a kill would then lose the whole launch."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            with suppress(ToolError):
                await self._call.working_copy.save()

    async def _lingering(self) -> CommandResult:
        """End an ACP agent that stays on after its turn and the end of its input."""
        await (self._output_ended if self._program.driver.stdin == "talk" else asyncio.Event()).wait()
        await asyncio.sleep(_SECONDS_TO_EXIT)
        return CommandResult(0, "")

    async def _lack_of_room(self) -> CommandResult:
        await self._recorder.no_room.wait()
        await asyncio.sleep(_SECONDS_TO_EXIT)
        raise NoRoomError

    async def _gateway(self, reader: StreamReader, writer: StreamWriter) -> None:
        async def forward(request: WireRequest) -> WireReply:
            self._in_flight.add(task := asyncio.create_task(self._forward(request)))
            task.add_done_callback(self._in_flight.discard)
            # A request that was sent is paid for, whether or not the program still waits.
            return await self._guarded(asyncio.shield(task))

        await serve_gateway(reader, writer, self._launch.key, forward)

    async def _forward(self, request: WireRequest) -> WireReply:
        self.requests += 1
        if self.requests > self._steps:
            raise out_of_steps(self._role_setup)
        key = f"{self._call.key}.{self.requests}"
        await self._call.working_copy.save()
        reply = await self._provider.forward(key, request)
        self._last_active = time.monotonic()
        self._call.slot.show_wait()
        return reply

    async def _control(self, reader: StreamReader, writer: StreamWriter) -> None:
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
            self._is_connected, self._last_active = True, time.monotonic()
            await self._guarded(self._listen(replace(self._launch, workspace=os.fsdecode(folder)), reader, writer))
            self._output_ended.set()
        elif purpose == END.encode():
            await self._output_ended.wait()

    async def _tool(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        if self._calls.count >= self._role_setup.limits.steps:
            raise out_of_steps(self._role_setup)
        self._recorder.has_worked = True
        text, failed = await self._calls.call(name, arguments)
        working_copy = self._call.working_copy
        if self._role_setup.role.follows_trunk:
            await working_copy.follow()
        if working_copy.change.base != self._git_base:  # Any command brings git's HEAD along with the files.
            self._git_base = working_copy.change.base
            await working_copy.workspace.run(":", self._role_setup.limits.command_time, 500)
        self._last_active = time.monotonic()
        return text, failed

    async def _listen(self, launch: Launch, reader: StreamReader, writer: StreamWriter) -> None:
        with suppress(ConnectionError):
            async for event in self._program.driver.talk(launch, reader, writer):
                self._last_active = time.monotonic()
                await self._recorder.note(event)
                self._call.slot.show_wait()
                await asyncio.sleep(0)  # A reader that has lines in store never yields.
