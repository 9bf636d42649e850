"""What a program's output can say, in one form for all of them."""

from typing import NamedTuple

from shoal.core.conversation import Usage


class Began(NamedTuple):
    conversation: str
    """The id by which the program resumes it."""


class Said(NamedTuple):
    text: str
    """A whole message of the model's, and no fragment. The last one is the report, unless it called `finish`."""


class Called(NamedTuple):
    id: str
    name: str
    arguments: str
    """A JSON object."""


class Returned(NamedTuple):
    id: str
    text: str
    failed: bool = False


class Used(NamedTuple):
    """It counts only under a login. Otherwise the gateway has the provider's own figures."""

    usage: Usage | None
    usd: float | None = None
    usage_is_total: bool = False
    """The figure covers the whole conversation so far, and is not what has been added."""
    usd_is_total: bool = False


class Failed(NamedTuple):
    text: str
    is_spent: bool = False
    """The subscription's allowance is used up."""
    until: float | None = None
    """When it is reset, in seconds since the epoch."""


Sign = Began | Said | Called | Returned | Used | Failed
