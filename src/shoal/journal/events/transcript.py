"""Events of an agent's transcript."""

from typing import NamedTuple

from msgspec import field

from shoal.core.conversation import Image, Reply, ToolCall
from shoal.core.work import Files, Handoff, Outcome
from shoal.journal.events.base import Event


class Prefix(NamedTuple):
    """Digests of what stands before the messages in a request."""

    system: str
    tools: str
    """Of the tools, together with the model and its mode."""


class Prompted(Event):
    text: str
    fresh: bool = False
    """The context starts again from this text, as it does after compaction."""
    warning: tuple[str, float] | None = None
    """What is running short, and the share of it used. A share of zero withdraws the warning."""
    prefix: Prefix | None = None
    """The role's prefix now, if the conversation has not yet been told of it."""


class Replied(Event):
    reply: Reply
    aside: bool = False
    """The reply is not part of the conversation; a summary for compaction is one."""


class CallsMade(Event):
    """The calls that the harness made for a reply in plain text."""

    calls: tuple[ToolCall, ...]


class CallStarted(Event):
    name: str
    detail: str
    """One line on what it does."""


class CallReturned(Event):
    call_id: str
    name: str
    text: str
    outcome: Outcome = "ok"
    changed_files: bool = False
    handoff: Handoff | None = None
    """Set when the call ended the task."""
    images: tuple[Image, ...] = ()
    background: bool = False
    """The task has started a background command in this session."""


class FilesSaved(Event):
    """A step in the files of the workspace named by `key`. A new `base` starts the difference afresh."""

    base: str
    files: Files
    restored: list[str] = field(default_factory=list)
    """Paths that are as in `base` again."""


TranscriptEvent = Prompted | Replied | CallsMade | CallStarted | CallReturned | FilesSaved
