"""What passes between an outside agent program and its model's provider, in the provider's own format."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from shoal.core.conversation import Usage


class WireRequest(Struct, frozen=True):
    """An HTTP request from a program to its provider."""

    method: str
    target: str
    """The path and the query."""
    headers: Mapping[str, str]
    """The headers, with names in lower case."""
    body: bytes


class WireReply(Struct, frozen=True):
    """The HTTP reply to a `WireRequest`."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    """The whole body, even if it is a stream of events."""


class Provider(Protocol):
    """The part of the hub through which one agent's program spends."""

    async def forward(self, key: str, request: WireRequest) -> WireReply:
        """Send a request on with the real key: paced, reserved, retried and settled like any other call.

        What the program can act on, such as a full context, is a reply. What ends its task or the run is raised,
        as is a refusal: no part of a reply that the provider refused reaches the program.
        """

    async def await_room(self, key: str) -> None:
        """Under a login, wait like a call that cannot fit if a cap is spent."""

    async def charge(self, key: str, usage: Usage | None, usd: float | None) -> bool:
        """Under a login: charge what the program reported, where None is unknown. Whether the caps leave room."""

    async def wait_out(self, reason: str, until: float | None) -> None:
        """Under a login: pause until a spent subscription is reset, or raise if the run cannot wait so long."""
