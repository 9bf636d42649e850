"""A server's tool as one of an agent's: its name, its schema, and its result as text."""

import json
import re
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any

from mcp import types
from pydantic import BaseModel, ConfigDict

from shoal.agents.tools.base import Call, Result, Tool
from shoal.agents.tools.mcp.connection import Connection
from shoal.core.conversation import ToolSchema
from shoal.core.text import encode, excerpt

_LONGEST_NAME = 48
"""The longest name of a tool. Providers take 64 characters, and an outside program adds a prefix of its own."""
_PLAIN_SERVER = r"[A-Za-z][A-Za-z0-9]*(?:[-_][A-Za-z0-9]+)*"
_DESCRIPTION_BYTES = 4000
_KEPT_BYTES = 2**20
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum")
"""Keywords that providers refuse at the top of a schema. The server still checks each call against them."""


class _AnyArguments(BaseModel):
    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class ServerTool(Tool[_AnyArguments]):
    """A tool of an MCP server, with the schema that the server gave."""

    parameters: dict[str, Any] = field(default_factory=dict)

    def schema(self) -> ToolSchema:
        return ToolSchema(self.name, self.description, self.parameters)


def tool_name(server: str, tool: str) -> str:
    """The name that agents see. No tool of Shoal's has `__`, and an altered name ends in a hash of the true one."""
    name = f"{server}__{tool}"
    if len(name) <= _LONGEST_NAME and re.fullmatch(_PLAIN_SERVER, server) and re.fullmatch(r"[\w-]+", tool, re.ASCII):
        return name
    digest = sha1(json.dumps([server, tool]).encode()).hexdigest()[:8]
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", f"{server[:14]}__{tool}")
    return f"{(plain if plain[0].isalpha() else f'x{plain}')[: _LONGEST_NAME - 9]}_{digest}"


def as_tool(server: str, listed: types.Tool, connection: Connection) -> ServerTool:
    async def run(call: Call, arguments: _AnyArguments) -> Result:
        # A lone surrogate cannot be sent, and would cost every agent the connection.
        given = json.loads(encode(json.dumps(arguments.model_extra or {}, ensure_ascii=False)))
        result = await connection.call(listed.name, given)
        text = await call.bounded(excerpt(_text(result), _KEPT_BYTES), min(call.limits.output, call.room // 2))
        return Result(text, "failed" if result.is_error else "ok")

    description = excerpt(listed.description or listed.title or listed.name, _DESCRIPTION_BYTES)
    own = {key: value for key, value in listed.input_schema.items() if key not in _NOT_AT_THE_TOP}
    parameters: dict[str, Any] = {"properties": {}} | own | {"type": "object"}
    name = tool_name(server, listed.name)
    return ServerTool(name, description, _AnyArguments, run, repeatable=False, parameters=parameters)


def _text(result: types.CallToolResult) -> str:
    parts = [_part(block) for block in result.content]
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts) or "(no output)"


def _part(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}]"
    return f"[{block.type} left out: only text can be shown]"
