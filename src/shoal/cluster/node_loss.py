"""What the loss of a node means for the work that was under way there."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from shoal.core.errors import RunError, ToolError

T = TypeVar("T")

_TRIES = 5


class NodeLostError(RunError):
    """Ray says that the node or its actor is gone. It is no ToolError, so the judge never blames the code for it."""


class CommandInterruptedError(ToolError):
    """What an agent is told when the node that ran its command was lost."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "The command was interrupted: the machine that ran it was lost. Your files are as they were before it, on "
            "another machine, except for ignored files and those outside the repository. "
            "No background command is left. Run it again if you still need it."
        )


async def despite_losses(work: Callable[[], Awaitable[T]]) -> T:
    """Start `work` again if a node is lost under it. Not for ever, since it may be what brings the nodes down."""
    for _ in range(_TRIES - 1):
        with suppress(NodeLostError):
            return await work()
    return await work()
