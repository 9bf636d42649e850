import json
import re
from collections import Counter
from contextlib import suppress

from shoal.core.conversation import ToolCall
from shoal.core.errors import RunError
from shoal.core.work import MERGER, USER, Entry
from shoal.git.tree import Tree
from shoal.journal import events as e
from shoal.stored.stored_run import StoredRun

_ALWAYS = ("delegations", "new workers", "resumed workers", "messages", "tool calls", "rejected calls")
# The journal has commands and not the processes that they start, so a loop counts once and a script not at all.
_RUNS_REFERENCE = re.compile(
    r"(?:^|[;&|(`{]|\b(?:do|then|else|if|xargs|time|timeout[ \t]+\w+)[ \t])[ \t]{0,40}reference(?![\w./=-])",
    re.MULTILINE,
)


class Behaviour:
    """A fold of a run's events into how its team behaved. docs/lab/studies.md says what each figure counts."""

    def __init__(self, stored: StoredRun, start: Tree, has_reference: bool) -> None:
        self._stored, self._start, self._has_reference = stored, start, has_reference
        self._counts = Counter(dict.fromkeys((*_ALWAYS, *["reference runs"] * has_reference), 0))
        self._roles: dict[str, str] = {}
        self._delegated: set[str] = set()
        self._first_role = ""
        self.agents: set[str] = set()
        """The agents that were given a task of the team's, and not only one of the engine's."""
        self._has_listed = False
        """Whether the team's first role has answered with a list, which the team hands out in its name."""
        self._briefs: list[int] = []
        self._reports: list[int] = []
        self._files: dict[str, Entry | None] = {}
        self._lines: Counter[str] = Counter()

    def apply(self, event: e.Event) -> None:
        match event:
            case e.SessionStarted():
                self._first_role = next(iter(event.models), "")
            case e.Replied() if not event.aside:
                self._count_calls(event.agent, event.reply.calls)
            case e.CallsMade():
                self._count_calls(event.agent, event.calls)
            case e.ProgramCalled():
                self._count_calls(event.agent, (event.call,))
            case e.CallReturned() if event.outcome in ("malformed", "refused"):
                self._counts.update(("rejected calls", f"{event.outcome} calls"))
            case e.TaskOpened():
                self._open(event)
            case e.TaskClosed() if event.handoff.task in self._delegated and not event.handoff.problem:
                self._reports.append(len(event.handoff.summary))
            case e.LetterSent() if not event.letter.is_handoff and event.letter.sender != USER:
                if sender := self._roles.get(event.letter.sender):
                    self._counts.update(("messages", f"messages, {sender} to {self._role(event.agent)}"))
            case e.Landed():
                self._land(event)

    def figures(self) -> dict[str, float]:
        """A count that is absent is 0. A length or a share is absent where there was nothing to measure."""
        figures = {name: float(count) for name, count in self._counts.items()}
        for name, lengths in (("brief", self._briefs), ("report", self._reports)):
            if lengths:
                figures[f"{name} length, characters"] = sum(lengths) / len(lengths)
        if total := self._lines.total():
            figures |= {f"share of code, {role}": self._lines[role] / total for role in sorted({*self._roles.values()})}
        return figures

    def _role(self, agent: str) -> str:
        return self._roles.get(agent, "other")

    def _open(self, event: e.TaskOpened) -> None:
        spec, agent = event.spec, event.spec.agent or event.agent
        is_plan = spec.output == "answer" and spec.role == self._first_role
        self._has_listed |= is_plan
        if is_teams := not spec.chore and spec.role != MERGER:
            self.agents.add(agent)
        if is_teams and (spec.parent or (self._has_listed and not is_plan)):
            self._counts.update(("delegations", "resumed workers" if agent in self._roles else "new workers"))
            self._delegated.add(event.key)
            self._briefs.append(len(spec.brief))
        self._roles[agent] = spec.role

    def _count_calls(self, agent: str, calls: tuple[ToolCall, ...]) -> None:
        self._counts["tool calls"] += len(calls)
        for call in calls if self._has_reference else ():
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                if runs := len(_RUNS_REFERENCE.findall(json.loads(call.arguments)["command"])):
                    self._counts.update({"reference runs": runs, f"reference runs, {self._role(agent)}": runs})

    def _land(self, event: e.Landed) -> None:
        """Lines that a file did not have before, wherever in it they stand."""
        for path, entry in event.files.items():
            before = self._files[path] if path in self._files else self._start.file(path)
            self._files[path] = entry
            with suppress(RunError):
                new, old = (self._stored.content(each) for each in (entry, before))
                if b"\0" not in new and event.agent in self._roles:
                    added = Counter(new.splitlines()) - Counter(old.splitlines())
                    self._lines[self._role(event.agent)] += added.total()
