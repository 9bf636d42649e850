"""How a run stands, as a fold over its events. Every view is drawn from this."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal, Self

from shoal.core.text import one_line
from shoal.core.work import MERGER, Handoff, TaskSpec
from shoal.journal import events as e
from shoal.journal.reader import JournalReader
from shoal.journal.spend import Spend

RunStatus = e.Status | Literal["running", "interrupted"]
State = Literal["working", "waiting", "finished", "unfinished"]

RESUMABLE = ("error", "budget", "time", "stopped", "interrupted")
_RECENT_LANDINGS = 5
_WAITS = {
    "place": "waiting for a place",
    "workspace": "preparing its workspace",
    "rate limit": "waiting on the rate limit",
    "retry": "waiting to retry",
    "agents": "waiting for other agents",
    "landing": "waiting to land",
    "merger": "waiting for a merger",
}


@dataclass
class AgentProgress:
    name: str
    role: str
    top_level: bool
    state: State = "waiting"
    activity: str = ""
    waiting_on: str = ""
    since: float = 0.0
    """When the activity began."""
    title: str = ""
    open_tasks: dict[str, str] = field(default_factory=dict)
    """Titles by key, in the order that the agent takes them up."""
    handoff: Handoff | None = None
    """Of the task that it closed last."""


def task_title(spec: TaskSpec) -> str:
    return one_line(spec.title or spec.brief)


class Progress:
    def __init__(self) -> None:
        self.run = ""
        self.repo = ""
        self.created = 0.0
        self.status: RunStatus = "running"
        self.session: e.SessionStarted | None = None
        self.ending: e.SessionEnded | None = None
        """How the last session ended, if it did."""
        self.branch: e.BranchChosen | None = None
        self.spend = Spend()
        self.agents: dict[str, AgentProgress] = {}
        self.busy: dict[str, AgentProgress] = {}
        """The agents that have an open task."""
        self.waiting: Counter[str] = Counter()
        """How many agents wait, by what they wait on."""
        self.closing: Handoff | None = None
        """The latest handoff of a top-level agent."""
        self.landed = self.conflicts = self.refusals = 0
        self.recent_landings: deque[e.Landed] = deque(maxlen=_RECENT_LANDINGS)
        self.first_verdict: e.HeadJudged | None = None
        self.verdict: e.HeadJudged | None = None
        self.notes: dict[str, bool] = {}
        """Each note once, with whether it lasts."""
        self.elapsed = 0.0
        """Working seconds of all sessions, up to the latest event."""
        self._clock: float | None = None

    @classmethod
    def read(cls, reader: JournalReader, running: bool = False, only: tuple[type[e.Event], ...] = ()) -> Self:
        """`running` says that a process holds the run. `only` saves reading the transcripts for a brief view."""
        progress = cls()
        for event in reader.events(*only):
            progress.apply(event)
        if running:
            progress.status = "running"
        elif not progress.ending:
            progress._close_session("interrupted")
        return progress

    @property
    def goal(self) -> str:
        return str(self.session.config.get("goal", "")) if self.session else ""

    @property
    def team(self) -> str:
        return str(self.session.config.get("team", "")) if self.session else ""

    @property
    def budget(self) -> float | None:
        return self.session.budget if self.session else None

    @property
    def resumable(self) -> bool:
        return self.status in RESUMABLE

    def elapsed_at(self, now: float) -> float:
        """`elapsed`, with the time since the latest event if the session lives."""
        return self.elapsed + (0.0 if self._clock is None else max(0.0, now - self._clock))

    def apply(self, event: e.Event) -> None:
        if self._clock is not None and not isinstance(event, e.SessionStarted):
            self.elapsed, self._clock = self.elapsed_at(event.time), max(self._clock, event.time)
        match event:
            case e.RunCreated():
                self.run, self.repo, self.created = event.run, event.repo, event.time
            case e.SessionStarted():
                self._open_session(event)
            case e.SessionEnded():
                self.ending = event
                self._close_session(event.status)
            case e.BranchChosen():
                self.branch = event
            case e.Noted():
                self.notes[event.text] = event.lasting
            case e.HeadJudged():
                self.first_verdict, self.verdict = self.first_verdict or event, event
            case e.Landed():
                self.landed += 1
                self.recent_landings.append(event)
            case e.NotLanded():
                self.conflicts += event.landing.outcome == "conflict"
                self.refusals += event.landing.outcome == "refused"
            case e.TaskOpened():
                self._open_task(event)
            case e.TaskClosed():
                self._close_task(event)
            case e.Reserved():
                self.spend.reserve(event)
            case e.Settled():
                self.spend.settle(event)
        if agent := self.busy.get(event.agent):
            self._follow(agent, event)

    def _follow(self, agent: AgentProgress, event: e.Event) -> None:
        match event:
            case e.Reserved():
                self._set(agent, "working", "thinking", event.time)
            case e.CallStarted():
                self._set(agent, "working", one_line(f"{event.name} {event.detail}", 200), event.time)
            case e.Waiting():
                activity = _WAITS.get(event.on, f"waiting for {event.on}")
                activity += f": {one_line(event.detail)}" if event.detail else ""
                self._set(agent, "waiting", activity, event.time, event.on)
            case e.Prompted() | e.Replied() | e.CallReturned():
                self._set(agent, "working", "working", event.time)

    def _open_session(self, event: e.SessionStarted) -> None:
        self.spend.abandon_calls()
        self.session, self.ending, self.status, self._clock = event, None, "running", event.time
        for agent in self.busy.values():
            self._set(agent, "waiting", "resuming", event.time)

    def _close_session(self, status: RunStatus) -> None:
        self.spend.abandon_calls()
        self.status, self._clock = status, None
        for agent in self.busy.values():
            self._set(agent, "unfinished", "its task was open when the run ended", agent.since)

    def _open_task(self, event: e.TaskOpened) -> None:
        spec, name = event.spec, event.spec.agent or event.agent
        agent = self.agents.setdefault(name, AgentProgress(name, spec.role, not spec.parent and spec.role != MERGER))
        agent.open_tasks[event.key] = task_title(spec)
        if name not in self.busy:
            self.busy[name] = agent
            agent.role, agent.title = spec.role, task_title(spec)
            self._set(agent, "waiting", "starting", event.time)

    def _close_task(self, event: e.TaskClosed) -> None:
        handoff = event.handoff
        agent = self.busy.get(handoff.agent)
        if not agent:
            return
        agent.handoff = handoff
        agent.open_tasks.pop(handoff.task, None)
        if agent.top_level:
            self.closing = handoff
        if agent.open_tasks:
            agent.title = next(iter(agent.open_tasks.values()))
            self._set(agent, "waiting", "starting", event.time)
        else:
            del self.busy[agent.name]
            self._set(
                agent, "unfinished" if handoff.problem else "finished", one_line(handoff.problem, 200), event.time
            )

    def _set(self, agent: AgentProgress, state: State, activity: str, time: float, waiting_on: str = "") -> None:
        if agent.waiting_on:
            self.waiting[agent.waiting_on] -= 1
        if waiting_on:
            self.waiting[waiting_on] += 1
        agent.state, agent.activity, agent.since, agent.waiting_on = state, activity, time, waiting_on
