"""What the event loop and the local model's thread share. Importing this does not import torch."""

import threading
from dataclasses import dataclass, field

from shoal.core.conversation import Request


@dataclass(frozen=True, eq=False)
class ReplyJob:
    """A request that waits for its reply."""

    request: Request
    dropped: threading.Event = field(default_factory=threading.Event)
    """Nobody waits for the reply any more."""


class HaltedError(Exception):
    """The thread gave up work that nobody waits for."""


def stop_if(halt: threading.Event) -> None:
    if halt.is_set():
        raise HaltedError
