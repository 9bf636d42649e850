"""The one door from agents and teams to shared state."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import msgspec

from shoal.core.conversation import Reply, Request
from shoal.core.errors import ToolError, UsageError
from shoal.core.protocols import Allowance, CommandResult, Surroundings
from shoal.core.text import encode, excerpt, listed, one_line
from shoal.core.verdict import Verdict
from shoal.core.wire import Provider
from shoal.core.work import USER, Change, Decision, Handoff, Landing, Letter, Outlook, Rebased, Task, TaskSpec
from shoal.journal.events import Decided, Noted
from shoal.models.budget.claim import Claim
from shoal.research.research import Research
from shoal.run.delivery.leftovers import Inheritance
from shoal.run.hub.inspection import Inspection, matching
from shoal.run.hub.orientation import Orientation
from shoal.run.landing.pipeline import LandingPipeline
from shoal.run.scheduler import AgentScheduler
from shoal.run.wiring import RunServices

T = TypeVar("T")

_SAYING = ("say", "say-all")
_MESSAGES_KEPT = 5
_REPORT_BYTES = 12_000
_NOTE_BYTES = 2000
_KEPT = "kept/"
"""Starts the key of a decided value that is a task's result."""


class RunHub:
    def __init__(
        self, services: RunServices, time_used: Callable[[], float], on_failure: Callable[[BaseException], None]
    ) -> None:
        self._services = services
        self._task_tree = services.task_tree
        self._time_used = time_used
        self._decided = {event.key: event.value for event in services.journal.events(Decided)}
        self._kept: defaultdict[str, list[Any]] = defaultdict(list)
        for task, value in (pair for key, pair in self._decided.items() if key.startswith(_KEPT)):
            self._kept[task].append(value)
        self._inspection = Inspection(services)
        self._inheritance = Inheritance(services)
        self._orientation = Orientation(services)
        self._mechanisms = services.mechanisms
        self._letters_to: Counter[str] = Counter()
        self.scheduler = AgentScheduler(self, services, on_failure)
        self.landings = LandingPipeline(services, self.scheduler)

    @property
    def research(self) -> Research:
        return _on(self._services.research, "research memory")

    async def complete(
        self, key: str, agent: str, role: str, request: Request, input_bound: int, aside: bool = False
    ) -> Reply:
        ceilings = self._task_tree.latest[agent].ceilings
        return await self._services.caller.complete(
            key=key, agent=agent, role=role, request=request, input_bound=input_bound, aside=aside, ceilings=ceilings
        )

    def provider(self, agent: str) -> Provider:
        task = self._task_tree.latest[agent]
        return self._services.provider(agent, task.spec.role, task.ceilings)

    async def pressure(self, task: str) -> Mapping[str, float]:
        ledger = self._services.ledger
        ceiling = ledger.ceilings.used_share(self._task_tree.tasks[task].ceilings)
        return {"money": ledger.used_share, "time": self._time_used(), "ceiling": ceiling}

    async def calls_left(self, task: str, input_bound: int) -> float:
        owner, plan = self._task_tree.tasks[task], self._services.plan
        claim = Claim.of(plan.models[owner.spec.role], owner.agent, task, owner.spec.role, input_bound, owner.ceilings)
        return self._services.ledger.calls_left(claim, max(1, min(len(self._task_tree.open), plan.agents + 1)))

    async def allowance(self, task: str) -> float | None:
        return self._task_tree.allowance(self._task_tree.tasks[task])

    async def briefing(self, task: str) -> str:
        owner = self._task_tree.tasks[task]
        handoffs = [handoff for _, handoff in await self.wait_for_tasks(owner.spec.after)]
        reports = [excerpt(each.report(), max(300, _REPORT_BYTES // len(handoffs))) for each in handoffs[:40]]
        groundwork = self._services.context.prompt("groundwork", reports=reports) if reports else ""
        # An agent that starts afresh has forgotten what the user told everyone.
        told = (
            [each.text for each in self._services.journal.steering() if each.action in _SAYING and not each.agent]
            if owner.spec.fresh
            else []
        )
        said = (
            f"Message from {USER}:\n{excerpt(text, _REPORT_BYTES // _MESSAGES_KEPT)}" for text in told[-_MESSAGES_KEPT:]
        )
        earlier = self._background(owner), self._inheritance.briefing(owner.spec)
        return "\n\n".join(filter(None, (*said, *earlier, groundwork, self._mechanisms.briefing(owner))))

    def _background(self, task: Task) -> str:
        text, spec = self._services.created.background, task.spec
        if not text or spec.parent or spec.apart or task.is_system_task:
            return ""
        return self._services.context.prompt("earlier-run", background=text)

    async def surroundings(self, commit: str) -> Surroundings:
        return self._orientation.at(commit)

    async def changes(self, since: Mapping[str, str], commit: str, limit: int) -> tuple[list[str], str]:
        tree = self._services.store.tree
        now = tree(commit)
        pairs = {path: (tree(known).file(path), now.file(path)) for path, known in since.items()}
        changed = {path: (old, new) for path, (old, new) in pairs.items() if old != new}
        return [self._services.context.local(path) for path in changed], self._inspection.patches(changed, limit)

    async def notices(self, task: str, base: str) -> Mapping[str, str]:
        return self._mechanisms.notices(self._task_tree.tasks[task], base)

    def _require_sound(self, spec: TaskSpec) -> None:
        """Once it is in the journal, a wrong spec could not be corrected, and the journal might not open again."""
        msgspec.convert(msgspec.to_builtins(spec), TaskSpec)
        if spec.role not in self._services.role_setups:
            raise ValueError(f"there is no role {spec.role!r}")
        if unknown := [task for task in spec.after if task not in self._task_tree.tasks]:
            raise ValueError(f"there is no task {unknown[0]!r}: `after` takes the `task` of a handoff")

    async def open_task(self, key: str, spec: TaskSpec) -> Task:
        if key not in self._task_tree.tasks:
            self._require_sound(spec)
            spec = self._inheritance.handed_to(spec)
        if spec.builds_on and key not in self._task_tree.tasks:
            spec = spec.but(start=await self.research.starting_files(spec))
        task = self._task_tree.open_task(key, spec)
        self.scheduler.launch(task)
        return task

    async def wait_for_task(self, key: str) -> Handoff:
        return await self._task_tree.handoff(key)

    async def wait_for_tasks(self, keys: Sequence[str]) -> Sequence[tuple[int, Handoff]]:
        handoffs = [await self._task_tree.handoff(key) for key in keys]
        return sorted(enumerate(handoffs), key=lambda pair: self._task_tree.tasks[keys[pair[0]]].ended)

    async def subtasks(self, parent: str, before: str = "") -> Sequence[Task]:
        return self._task_tree.opened_by(self._task_tree.tasks[parent].agent, before)

    async def workers(self, parent: str, before: str = "") -> Mapping[str, Task]:
        return self._task_tree.workers_of(self._task_tree.tasks[parent].agent, before)

    async def send(self, key: str, sender: str, recipient: str, text: str) -> None:
        if key in self._task_tree.mail.sent:
            return
        task = self._task_tree.latest.get(recipient)
        if not task or task.handoff or recipient == sender:
            others = listed((task.agent for task in self._task_tree.open.values() if task.agent != sender), 30)
            raise ToolError(f"{one_line(recipient)} is not another agent at work. Those are: {others or 'none'}.")
        if self._letters_to[task.key] == self._services.role_setups[task.spec.role].role.most_letters:
            raise ToolError(f"{task.agent} has had all the messages that one task can take.")
        self._letters_to[task.key] += 1
        self._task_tree.mail.send(key, recipient, Letter(sender, text))

    async def read_letters(self, key: str, agent: str, most: int) -> Sequence[Letter]:
        return self._task_tree.mail.read(key, agent, most)

    async def wait_for_letters(self, key: str, agent: str) -> bool:
        while not self._task_tree.mail.has_letters(key, agent) and self._task_tree.expects_handoff(agent):
            await self._task_tree.mail.next_arrival(agent)
        return any(letter.sender == USER for letter in self._task_tree.mail.unread(agent))

    async def decide(self, key: str, value: Any) -> Any:
        if key not in self._decided:
            self._decided[key] = value
            self._services.journal.add(Decided(key=key, value=value))
        return self._decided[key]

    async def recall(self, key: str) -> Any:
        return self._decided.get(key)

    async def keep(self, key: str, task: str, value: Any) -> None:
        if _KEPT + key not in self._decided:
            # As a resume will read it: a tuple is a list by then.
            plain = json.loads(encode(json.dumps(value, allow_nan=False, ensure_ascii=False)))
            self._kept[task].append(plain)
            await self.decide(_KEPT + key, [task, plain])

    async def kept(self, task: str) -> list[Any]:
        return list(self._kept.get(task, ()))

    async def tell_user(self, key: str, text: str) -> None:
        if key not in self._decided:
            self._services.journal.add(Noted(text=excerpt(encode(text).decode(), _NOTE_BYTES), lasting=True))
            await self.decide(key, True)

    async def report_undone(self, key: str, text: str) -> None:
        if key not in self._decided:
            text = excerpt(encode(text).decode(), _NOTE_BYTES)
            self._services.journal.add(Noted(text=text))
            await self.decide(key, text)

    async def left(self) -> Allowance:
        ledger, budget, config = self._services.ledger, self._services.plan.budget, self._services.plan.config
        return Allowance(
            None if budget is None else max(0.0, budget - ledger.spent_usd),
            config.limits.tokens and max(0, config.limits.tokens - ledger.spent_tokens),
            config.time and max(0.0, config.time * (1 - self._time_used())),
        )

    async def run(self, script: str, over: Sequence[Change], timeout: float | None, limit: int | None) -> CommandResult:
        return await self._inspection.run(script, over, timeout, limit)

    async def files(self, patterns: Sequence[str], editable: bool) -> list[str]:
        paths = await self.paths()
        return matching((path for path, protected in paths.items() if not (editable and protected)), patterns)

    async def diff(self, handoff: Handoff, limit: int) -> str:
        return self._inspection.diff(handoff, limit)

    async def outlook(self, after: int) -> Outlook:
        if not self._mechanisms.claims:
            raise UsageError(
                f"The {self._services.plan.team.name} team cannot do without claims.", "Leave [claims] on."
            )
        return await self._mechanisms.claims.outlook(after)

    async def claim(self, key: str, task: str, name: str) -> str:
        return _on(self._mechanisms.claims, "claims").claim(key, self._task_tree.tasks[task], name)

    async def release(self, task: str, name: str, why: str) -> None:
        _on(self._mechanisms.claims, "claims").release(self._task_tree.tasks[task], name, why)

    async def add_task(self, key: str, task: str, name: str, text: str) -> None:
        _on(self._mechanisms.claims, "claims").add(key, self._task_tree.tasks[task], name, text)

    async def backlog(self) -> str:
        return _on(self._mechanisms.claims, "claims").overview()

    async def post_note(self, key: str, task: str, kind: str, text: str, detail: str) -> str:
        return await _on(self._mechanisms.notes, "board").post(key, self._task_tree.tasks[task], kind, text, detail)

    async def read_note(self, name: str) -> str:
        return await _on(self._mechanisms.notes, "board").read(name)

    async def search_notes(self, query: str, kind: str) -> str:
        return await _on(self._mechanisms.notes, "board").search(query, kind)

    async def news(self, task: str, paths: Collection[str]) -> str:
        return self._mechanisms.notes.news(self._task_tree.tasks[task], paths) if self._mechanisms.notes else ""

    async def check(self, task: str, change: Change, share: float) -> tuple[bool, str, str]:
        return await _on(self._mechanisms.checks, "check").run(self._task_tree.tasks[task], change, share)

    async def read(self, path: str) -> str:
        context = self._services.context
        return encode(context.text(context.trunk.head.tree.file(context.rooted(path)))).decode()

    async def head(self) -> str:
        return self._services.trunk.head.oid

    async def rebase(self, change: Change, landed: Change | None = None) -> Rebased:
        return self._services.trunk.rebase(change, landed=landed)

    async def was_offered(self, key: str) -> bool:
        return key in self._services.queue.results

    async def objection(self, task: str, change: Change) -> str:
        return self._services.objection(self._task_tree.tasks[task], change)

    async def explain_tests(self, key: str, task: str, reason: str) -> None:
        self._services.reasons.explain(key, task, reason)

    async def question_on_tests(self, task: str, change: Change) -> str:
        return await self._services.reasons.question(task, change)

    async def judge(self, change: Change | None = None) -> Verdict | None:
        services = self._services
        if not services.judge:
            return None
        tree = services.store.tree_with(change) if change else services.trunk.head.tree
        return await services.judge.verdict(tree, for_agent=True)

    async def paths(self) -> Mapping[str, bool]:
        services = self._services
        prefix = f"{services.created.subfolder}/".lstrip("/")
        inside = (path for path, _ in services.trunk.head.tree.walk() if path.startswith(prefix))
        return {path.removeprefix(prefix): path in services.context.protected for path in inside}

    async def rooted(self, path: str) -> str:
        return self._services.context.rooted(path)

    async def land(
        self, key: str, task: str, change: Change, summary: str, licensed: bool = False, is_last: bool = False
    ) -> Landing:
        owner = self._task_tree.tasks[task]
        with self._landing(key, owner):
            return await self.landings.land(key, owner, change, summary, licensed, is_last=is_last)

    async def record_decision(self, key: str, task: str, decision: Decision) -> Landing:
        owner, change = self._task_tree.tasks[task], _on(self._mechanisms.decisions, "decisions").as_change(decision)
        with self._landing(key, owner):
            return await self.landings.land(key, owner, change, decision.question, title=f"Decide {decision.id}")

    def _landing(self, key: str, task: Task) -> AbstractContextManager[None]:
        """A stopped agent begins no landing, and none is cut off: others wait for the same batch."""
        pause_control = self._services.caller.pause_control
        if not task.handoff and key not in self._services.queue.results:
            pause_control.check(task.agent)
        return pause_control.shielded(task.agent)

    async def dispute(self, key: str, task: str, decisions: Sequence[str], why: str) -> str:
        return _on(self._mechanisms.reconciling, "decisions").dispute(key, self._task_tree.tasks[task], decisions, why)

    async def flag_megafile(self, key: str, task: str, path: str, why: str) -> str:
        return self._mechanisms.megafiles.flag(key, self._task_tree.tasks[task], path, why)


def _on(mechanism: T | None, name: str) -> T:
    if mechanism is None:
        raise ToolError(f"This run has no {name}.")
    return mechanism
