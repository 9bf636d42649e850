"""What a program's output can say, in one form for all of them."""

from typing import NamedTuple

from shoal.core.conversation import Usage


class Began(NamedTuple):
    """The program began a conversation, and gave the id by which it resumes it."""

    conversation: str


class Said(NamedTuple):
    """A whole message of the model's. The last one is the report, unless it called `finish`."""

    text: str


class Called(NamedTuple):
    """A tool call. Its arguments are a JSON object."""

    id: str
    name: str
    arguments: str


class Returned(NamedTuple):
    """A tool's result."""

    id: str
    text: str
    failed: bool = False


class Used(NamedTuple):
    """A report of usage. It counts only under a login, since the gateway has the provider's own figures."""

    usage: Usage | None
    usd: float | None = None
    usage_is_total: bool = False
    """The figure covers the whole conversation so far, and is not what has been added."""
    usd_is_total: bool = False


class Failed(NamedTuple):
    """An error that the program reported."""

    text: str
    is_spent: bool = False
    """The subscription's allowance is used up."""
    until: float | None = None
    """When it is reset, in seconds since the epoch."""


OutputEvent = Began | Said | Called | Returned | Used | Failed
