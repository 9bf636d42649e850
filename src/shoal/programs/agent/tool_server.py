"""A role's tools, served over MCP on one connection."""

from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, cast

import mcp.types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from shoal.core.conversation import ToolSchema
from shoal.core.text import encode
from shoal.programs.drivers.base import SERVER

ToolCaller = Callable[[str, dict[str, Any]], Awaitable[tuple[str, bool]]]


class _Lines:
    """A connection, with as much of a file's interface as the library's stdio transport uses."""

    def __init__(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()


async def serve_tools(
    reader: StreamReader, writer: StreamWriter, schemas: Sequence[ToolSchema], call: ToolCaller
) -> None:
    async def list_tools(context: object, request: object) -> types.ListToolsResult:
        tools = [
            types.Tool(name=each.name, description=each.description, input_schema=each.parameters) for each in schemas
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        text, failed = await call(request.name, request.arguments or {})
        return types.CallToolResult(content=[types.TextContent(text=encode(text).decode())], is_error=failed)

    server: Server[Any] = Server(SERVER, on_list_tools=list_tools, on_call_tool=call_tool)
    lines = cast(Any, _Lines(reader, writer))
    try:
        async with stdio_server(lines, lines) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    except* (OSError, ValueError):
        pass  # The program has gone, or sent a line past the limit.
