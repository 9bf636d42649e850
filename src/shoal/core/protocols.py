"""The two doors of an agent: the hub for all that is shared, and a workspace for its files."""

from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from shoal.core.conversation import Reply, Request
from shoal.core.record import Analysis, Listing, Slot, Survey
from shoal.core.verdict import Verdict
from shoal.core.wire import Provider
from shoal.core.work import Change, Decision, Handoff, Landing, Letter, Outlook, Rebased, Task, TaskSpec

if TYPE_CHECKING:
    from shoal.config.schema.resources import Needs

Service = Callable[[StreamReader, StreamWriter], Awaitable[None]]
"""Attends to one connection."""


class CommandResult(Struct, frozen=True):
    code: int
    output: str
    """Bounded. Where it was cut, it names the file that holds all of it."""
    killed: str = ""
    """The limit that ended the command, if one did."""


class Allowance(Struct, frozen=True):
    """What is left under the run's caps. None where there is no cap."""

    usd: float | None
    tokens: int | None
    seconds: float | None


class Snapshot(Struct, frozen=True):
    change: Change
    unsaved: dict[str, str] = {}
    """Files that could not be taken, and why."""
    ignored: list[str] = []
    """Ignored files that look like an agent's work, as its commands name them."""


class Surroundings(Struct, frozen=True):
    """What is the same for all the agents that start on one commit."""

    goal: str
    folders: tuple[str, ...]
    """The lines of a map, the most useful first."""
    check: tuple[str, ...] = ()
    """The lines of the judge's report on that commit, if it has one."""
    at_start: str = ""
    """Otherwise, the totals for the starting commit."""


class Workspace(Protocol):
    """Paths are as the agent's commands see them. A bad one raises ToolError."""

    scratch: str
    """A writable folder outside the repository."""
    setup: CommandResult | None
    """How the config's `setup` command went here, if there is one."""

    async def run(
        self,
        script: str,
        timeout: float,
        limit: int,
        env: Mapping[str, str] | None = None,
        needs: "Needs | None" = None,
        services: Mapping[str, Service] | None = None,
        task: str = "",
        background: bool = False,
    ) -> CommandResult:
        """The command finds each of `services` at the address in the variable of that name.

        A `background` command goes on after this returns. Until it ends, those of the same `task` share its sandbox,
        unless they have `needs`. A command with a `task` has no `env` or `services`.
        """

    async def end_background(self, task: str) -> list[str]:
        """End the task's background commands. Returns the files that they may have left half written."""

    async def read(self, path: str) -> bytes: ...

    async def write(self, path: str, data: bytes) -> None: ...

    async def keep_text(self, text: str) -> str:
        """Put `text` in a file that commands can read, outside the repository, and return its path."""

    async def snapshot(self) -> Snapshot: ...

    async def checkout(self, change: Change) -> None:
        """Make the files those of `change`. Only paths that differ from the last snapshot are written."""

    async def remove(self) -> None:
        """Give up the files. If the workspace is used again, it starts from its last snapshot or checkout."""


class Research(Protocol):
    """The part of the hub for teams whose candidates compete. `name` is a record's id, or its start."""

    async def publish(
        self, key: str, task: str, kind: str, text: str, parents: Sequence[str], detail: str, change: Change
    ) -> Listing: ...

    async def hand_in(self, key: str, task: str, change: Change, summary: str) -> Listing | None: ...

    async def broadcast(self, key: str, spec: TaskSpec, text: str) -> None: ...

    async def check_out(self, key: str, task: str, name: str) -> Change: ...

    async def take_direction(self, key: str, task: str, text: str) -> None: ...

    async def look_up(self, task: str, name: str) -> Listing: ...

    async def builds_on(self, task: str) -> Listing: ...

    async def survey(self, spec: TaskSpec) -> Survey: ...

    async def news(self, task: str) -> list[Listing]: ...

    async def analyze(self) -> Analysis: ...

    async def suggest(self, turn: int) -> tuple[Slot, Listing]: ...


class Hub(Protocol):
    """A method that takes a `key` changes shared state once. Called again with that key, it gives the same result."""

    @property
    def research(self) -> Research: ...

    async def complete(
        self, key: str, agent: str, role: str, request: Request, input_bound: int, aside: bool = False
    ) -> Reply:
        """A charged model call. The reply is in the journal when this returns, so an agent never repeats one."""

    def provider(self, agent: str) -> Provider: ...

    async def pressure(self, task: str) -> Mapping[str, float]:
        """The shares that are used up of the run's `money` and `time`, and of the task's tightest `ceiling`."""

    async def calls_left(self, task: str, input_bound: int) -> float:
        """About how many more model calls the caps leave for the task's agent, beside the others at work."""

    async def allowance(self, task: str) -> float | None:
        """The lowest of the task's ceilings and the run's cap, in dollars."""

    async def briefing(self, task: str) -> str:
        """What the task's agent should know beside its brief."""

    async def surroundings(self, commit: str) -> Surroundings: ...

    async def changes(self, since: Mapping[str, str], commit: str, limit: int) -> tuple[list[str], str]:
        """Which paths differ in `commit` from the commit that `since` gives for each, and their diff."""

    async def notices(self, task: str, base: str) -> Mapping[str, str]:
        """What may explain a failure on files that are based on `base`, each under a key of its own."""

    async def open_task(self, key: str, spec: TaskSpec) -> Task: ...

    async def wait_for_task(self, key: str) -> Handoff: ...

    async def wait_for_tasks(self, keys: Sequence[str]) -> Sequence[tuple[int, Handoff]]:
        """Each one's place in `keys` and its handoff, in the order in which they ended."""

    async def subtasks(self, parent: str, before: str = "") -> Sequence[Task]:
        """The tasks that the agent of task `parent` has opened, in order, up to the one with the key `before`."""

    async def workers(self, parent: str, before: str = "") -> Mapping[str, Task]:
        """The latest of those subtasks for each agent."""

    async def send(self, key: str, sender: str, recipient: str, text: str) -> None: ...

    async def read_letters(self, key: str, agent: str, most: int) -> Sequence[Letter]: ...

    async def wait_for_letters(self, key: str, agent: str) -> bool:
        """Until there is something to read under `key`, or nothing can come. Whether any of it is from the user."""

    async def decide(self, key: str, value: Any) -> Any:
        """The first value that was ever given for `key`. It must be plain JSON."""

    async def recall(self, key: str) -> Any:
        """What was decided under `key`. None if nothing was."""

    async def keep(self, key: str, task: str, value: Any) -> None:
        """Add `value`, which must be plain JSON, to the task's results."""

    async def kept(self, task: str) -> list[Any]: ...

    async def tell_user(self, key: str, text: str) -> None:
        """A line for the closing summary."""

    async def report_undone(self, key: str, text: str) -> None:
        """Keep the round from counting as complete. The user is told now, and the team in its next round."""

    async def left(self) -> Allowance: ...

    async def run(self, script: str, over: Sequence[Change], timeout: float | None, limit: int | None) -> CommandResult:
        """In a fresh copy of the trunk's head, with the files of `over` laid on it in order."""

    async def files(self, patterns: Sequence[str], editable: bool) -> list[str]: ...

    async def diff(self, handoff: Handoff, limit: int) -> str: ...

    async def outlook(self, after: int) -> Outlook:
        """Once its version is another than `after`."""

    async def claim(self, key: str, task: str, name: str) -> str: ...

    async def release(self, task: str, name: str, why: str) -> None: ...

    async def add_task(self, key: str, task: str, name: str, text: str) -> None: ...

    async def backlog(self) -> str: ...

    async def post_note(self, key: str, task: str, kind: str, text: str, detail: str) -> str:
        """Returns its id."""

    async def read_note(self, name: str) -> str: ...

    async def search_notes(self, query: str, kind: str) -> str: ...

    async def news(self, task: str, paths: Collection[str]) -> str:
        """New notes that concern a task which has changed `paths`. Each is given once."""

    async def check(self, task: str, change: Change, share: float) -> tuple[bool, str, str]:
        """Whether `change` passes the agent's own sample of the tests, a report on it, and the full log."""

    async def read(self, path: str) -> str:
        """A text file of the trunk, from the working folder. Empty if there is none."""

    async def head(self) -> str: ...

    async def rebase(self, change: Change, landed: Change | None = None) -> Rebased: ...

    async def land(
        self, key: str, task: str, change: Change, summary: str, licensed: bool = False, is_last: bool = False
    ) -> Landing:
        """A `licensed` change states why it breaks things, and goes past the gate. The last ends its task."""

    async def record_decision(self, key: str, task: str, decision: Decision) -> Landing: ...

    async def dispute(self, key: str, task: str, decisions: Sequence[str], why: str) -> str:
        """Have decisions reconciled. Returns the agent that does it."""

    async def flag_megafile(self, key: str, task: str, path: str, why: str) -> str:
        """Have a file split. Returns the agent that does it."""

    async def was_offered(self, key: str) -> bool:
        """Whether `land` already has a result for `key`."""

    async def objection(self, task: str, change: Change) -> str:
        """Why landing would refuse `change` before any check is run. Empty if it would not."""

    async def explain_tests(self, key: str, task: str, reason: str) -> None:
        """Note why the task changes tests of the starting commit. Its work can then land although it does."""

    async def question_on_tests(self, task: str, change: Change) -> str:
        """The tests that `change` alters, and a request for the reason. Empty if there are none, or it was given."""

    async def judge(self, change: Change | None = None) -> Verdict | None:
        """The verdict on `change` as it is, or on the trunk's head. None if the run has no check."""

    async def rooted(self, path: str) -> str:
        """A path from the working folder, as a change names it."""

    async def paths(self) -> Mapping[str, bool]:
        """The trunk's files below the working folder, each with whether it is protected."""


class Workspaces(Protocol):
    async def open(self, owner: str, change: Change, shared: bool = False, setup: bool = True) -> Workspace:
        """A workspace that holds `change` and nothing of anyone else's. `shared` is for several agents at once.

        Scratch files, kept text and long output last from one of an owner's workspaces to the next.
        With no owner, nothing lasts.
        """
