"""Everything that can happen in a run.

These classes are the stored format. A field may be added with a default; anything else needs a new
`FORMAT_VERSION`, a migration and a fixture.
"""

from typing import Any, Literal

from msgspec import Struct

from shoal.core.conversation import Reply, ToolCall, Usage
from shoal.core.work import Files, Handoff, Landing, Letter, Outcome, TaskSpec

FORMAT_VERSION = 1

Status = Literal["passed", "finished", "failed", "error", "budget", "time", "stopped"]


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="kind", tag=True):
    time: float = 0.0
    """Seconds since the epoch, set by the journal."""
    agent: str = ""
    key: str = ""
    """The step that caused the event. A step that is repeated after a crash finds its result by this."""


# The run


class RunCreated(Event):
    run: str
    repo: str
    """The root of the user's checkout."""
    subfolder: str
    """Where in it the run was started; empty at the root."""
    start: str
    """The commit that work starts from."""
    head: str
    """The user's own commit: `start`, or its parent if uncommitted files were included. Empty with no commits."""


class SessionStarted(Event):
    """A process took up the run, for the first time or to resume it."""

    config: dict[str, Any]
    budget: float | None
    """The cap in force, which may be the default one."""
    agents: int
    models: dict[str, str]
    """Model id by role."""


class Noted(Event):
    """Something that the user should know."""

    text: str
    lasting: bool = False
    """It belongs in the closing summary too."""


class RoundEnded(Event):
    """The team ended on a red check, and `feedback` goes back to it."""

    commit: str
    feedback: str


class Decided(Event):
    """A choice by the team that must stand even if the run is resumed with other settings."""

    value: Any


class BranchChosen(Event):
    """Written before the branch is set, so that Shoal always knows its own commits from the user's."""

    branch: str
    commit: str


class SessionEnded(Event):
    status: Status
    reason: str
    """One or two sentences on why the run has this status."""
    branch: str | None = None
    commit: str | None = None
    take: str = ""
    """The git command that takes the result."""
    changed_files: int = 0
    tests_passed: int | None = None
    tests_total: int | None = None
    score: float | None = None
    kept: dict[str, str] = {}
    """Refs in the user's repository that hold work which did not land, each with whose work it is."""
    caveats: list[str] = []
    """What the verdict does not show."""


# Money


class Reserved(Event):
    """The worst case of a model call. It stays charged unless `Settled` follows with the same number."""

    number: int
    role: str
    model: str
    usd: float | None
    """None for a model with no known price."""
    tokens: int


class Settled(Event):
    number: int
    usd: float | None
    tokens: int
    usage: Usage | None = None


# Tasks


class TaskOpened(Event):
    spec: TaskSpec
    depth: int


class TaskClosed(Event):
    handoff: Handoff


class LetterSent(Event):
    """`agent` is the recipient."""

    letter: Letter


class LettersRead(Event):
    count: int


class Waiting(Event):
    """The agent does nothing until its next event."""

    on: Literal["place", "workspace", "budget", "rate limit", "retry", "agents", "landing", "merger"]
    detail: str = ""


# An agent's transcript


class Prompted(Event):
    text: str
    fresh: bool = False
    """The context starts again from this text, as it does after compaction."""
    warning: tuple[str, float] | None = None
    """What is running short, and the share of it used. A share of zero withdraws the warning."""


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


class FilesSaved(Event):
    """A step in the files of the workspace named by `key`. A new `base` starts the difference afresh."""

    base: str
    files: Files
    restored: list[str] = []
    """Paths that are as in `base` again."""


# The trunk and the judge


class Landed(Event):
    """With the blobs before it, this holds all that is needed to make the commit again."""

    commit: str
    files: Files
    message: str
    date: int
    detail: str = ""


class NotLanded(Event):
    landing: Landing


class Judged(Event):
    """A verdict, cached under `key`. The per-test results are in the blob `verdict`."""

    verdict: str
    tree: str
    passed: bool
    seconds: float


class HeadJudged(Event):
    """How the trunk's head stands. The first one is the starting commit."""

    commit: str
    passed: bool
    tests_passed: int | None = None
    tests_total: int | None = None
    score: float | None = None


AnyEvent = (
    RunCreated
    | SessionStarted
    | Noted
    | RoundEnded
    | Decided
    | BranchChosen
    | SessionEnded
    | Reserved
    | Settled
    | TaskOpened
    | TaskClosed
    | LetterSent
    | LettersRead
    | Waiting
    | Prompted
    | Replied
    | CallsMade
    | CallStarted
    | CallReturned
    | FilesSaved
    | Landed
    | NotLanded
    | Judged
    | HeadJudged
)
