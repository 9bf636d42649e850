"""What passes between an agent and a model, in one form for every provider."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens of one call. `input` includes the cached ones; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class ToolCall(Struct, frozen=True):
    id: str
    """Unique in its conversation, whatever the provider sent."""
    name: str
    arguments: str
    """As the model wrote them: meant to be a JSON object, but not yet checked."""


class Prompt(Struct, frozen=True, tag="prompt"):
    text: str


class Reply(Struct, frozen=True, tag="reply", omit_defaults=True, weakref=True):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    """None when the provider did not report it."""
    cut_off: bool = False
    """The reply reached the output limit."""
    opaque: str = ""
    """What the adapter needs to replay the reply exactly, such as reasoning signatures."""


class ToolResult(Struct, frozen=True, tag="result"):
    call_id: str
    name: str
    text: str


Message = Prompt | Reply | ToolResult


class ToolSchema(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()


class Model(Protocol):
    async def complete(self, request: Request) -> Reply:
        """Make one attempt at one call. Retries, limits and charging belong to the caller."""

    async def close(self) -> None: ...
