import asyncio
import time
from collections import deque
from typing import Any

from mcp import Client, types

from shoal.agents.tools.mcp.transports import HttpTransport, StdioTransport
from shoal.core.errors import ToolError, UsageError
from shoal.core.text import one_line

_START_SECONDS = 120
_PROBE_SECONDS = 10
_CLOSE_SECONDS = 10
_MOST_RESTARTS, _RESTART_MINUTES = 5, 10
_MOST_PAGES = 100


class _Link:
    """One life of a connection. It has a task of its own, since the library must be left by the task that entered."""

    def __init__(self, transport: StdioTransport | HttpTransport) -> None:
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._leave = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(transport))

    @property
    def is_over(self) -> bool:
        return self._leave.is_set() or self._holder.done()

    async def client(self) -> Client:
        either: list[asyncio.Future[Any]] = [self._ready, self._holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._ready.done():
            raise (not self._holder.cancelled() and self._holder.exception()) or ConnectionError("it was ended")
        return self._ready.result()

    async def close(self) -> None:
        if not self.is_over and not self._ready.done():
            self._holder.cancel()
        self._leave.set()
        await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)
        self._holder.cancel()
        await asyncio.gather(self._holder, return_exceptions=True)

    async def _hold(self, transport: StdioTransport | HttpTransport) -> None:
        async with Client(transport.open(), validate_tool_results=False) as client:
            self._ready.set_result(client)
            await self._leave.wait()


class Connection:
    """The one connection to an MCP server, which the run's agents share. It is made again if the server is lost."""

    def __init__(self, name: str, transport: StdioTransport | HttpTransport, timeout: float) -> None:
        self._name, self._transport, self._timeout = f"The MCP server {one_line(name, 60)}", transport, timeout
        self._link: _Link | None = None
        self._restarts: deque[float] = deque(maxlen=_MOST_RESTARTS)
        self._restarting = asyncio.Lock()

    async def start(self) -> list[types.Tool]:
        self._link = link = _Link(self._transport)
        try:
            async with asyncio.timeout(_START_SECONDS):
                return await _all_tools(await link.client())
        except Exception as error:
            await link.close()
            cause = _cause(error, _START_SECONDS)
            raise UsageError(f"{self._name} could not be started: {cause}.", self._transport.advice()) from None

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call a tool. The call is sent once at most, since nothing says that it is safe to repeat."""
        link = await self._live_link()
        try:
            async with asyncio.timeout(self._timeout):
                return await (await link.client()).call_tool(tool, arguments)
        except Exception as error:
            problem = f"{self._name} failed: {_cause(error, self._timeout)}. The call may or may not have taken effect."
        # One slow or refused call is no reason to cut off those of other agents.
        if await self._answers(link):
            raise ToolError(problem)
        await link.close()
        raise ToolError(problem, "The next call starts the server again.")

    async def close(self) -> None:
        if self._link:
            await self._link.close()

    async def _live_link(self) -> _Link:
        async with self._restarting:
            if self._link is None or self._link.is_over:
                now = time.monotonic()
                if len(self._restarts) == _MOST_RESTARTS and now - self._restarts[0] < 60 * _RESTART_MINUTES:
                    raise ToolError(
                        f"{self._name} keeps failing, and is left alone for up to {_RESTART_MINUTES} minutes.",
                        "Go on without it.",
                    )
                self._restarts.append(now)
                await self.close()
                try:
                    await self.start()
                except UsageError as error:  # Without the hint: the server's stderr is for the user alone.
                    raise ToolError(error.message, "The call was not made.") from None
            assert self._link
            return self._link

    async def _answers(self, link: _Link) -> bool:
        try:
            async with asyncio.timeout(min(_PROBE_SECONDS, self._timeout)):
                await (await link.client()).list_tools(cache_mode="bypass")
        except Exception:
            return False
        return True


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools has over {_MOST_PAGES} pages")


def _cause(error: BaseException, seconds: float) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer in {seconds:g} s"
    return one_line(str(error) or type(error).__name__, 500).rstrip(".")
