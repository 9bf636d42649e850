import asyncio
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from shoal.agents.tools.base import Role, Tool
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.core.similarity import likeness
from shoal.core.text import listed, one_line
from shoal.core.work import SHOAL, Letter, Outlook, Task
from shoal.journal import events as e
from shoal.judge.judge import head_judged
from shoal.mechanisms.base import Mechanism, Submission
from shoal.mechanisms.claims import peer_activity
from shoal.mechanisms.claims.backlog import TEST, Backlog, Item, bare, named
from shoal.mechanisms.claims.leases import Leases
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.green.mechanism import GreenMark
from shoal.trunk.trunk import Commit

_OPEN_SHOWN, _CLAIMS_SHOWN, _FAILURES_SHOWN = 10, 12, 5
_MOST_CLAIMS, _MOST_LISTED = 10, 10_000
_ALIKE = 0.5


class Claims(Mechanism):
    """Lets agents claim work and give it up, and keeps one whose claim has lapsed from landing."""

    order = 100

    @classmethod
    def is_needed(cls, context: MechanismContext) -> bool:
        return context.config.claims.enabled

    @classmethod
    def tools(cls, config: Config, role: Role, decides: bool) -> Iterable[Tool[Any]]:
        from shoal.mechanisms.claims import tools  # They import this class.

        return tools.CLAIM_TOOLS if config.claims.enabled else ()

    @classmethod
    def remarks(cls, context: MechanismContext, checkout: Path) -> Iterator[str]:
        if context.config.oracle.parts and not context.config.claims.enabled:
            yield "[oracle] is set up, but claims are off, so nothing is bisected. Use --team flat."

    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        self._green = context.find(GreenMark)
        notes = f"{context.rooted(context.config.guide.folder)}/"
        self.leases = Leases(context.journal, context.config.claims.lease)
        self._backlog = Backlog(context, self.leases)
        self._activity = peer_activity.PeerActivity(lambda path: not path.startswith(notes))
        self._failures: deque[e.ClaimEnded] = deque(maxlen=_FAILURES_SHOWN)
        self._seen = ""
        """The head, when the backlog last took in all that is known of it."""
        self._version = self._shown = 0
        self._open: list[Item] | None = None
        self._changed = asyncio.Event()
        for event in context.journal.events(*peer_activity.KINDS):
            self._follow(event)
        context.journal.listeners.append(self._hear)
        context.task_tree.on_opened.append(self._claim_for)

    def claim(self, key: str, task: Task, name: str) -> str:
        """What the agent is told. Raises ToolError if it does not get it."""
        if not (lease := self.leases.granted.get(key)):
            item = self._backlog.resolve(name) or Item(" ".join(bare(name).split()), (named(name),))
            rival = self.leases.rival(item.things)
            if rival and rival.task == task.key:
                return f"You have {rival.name} already."
            if refusal := f"{rival.agent} has it" if rival else self._reason_against(task, item):
                raise ToolError(f"Not claimed: {refusal}. Choose other work.\n\n{self.overview()}")
            was_listed = any(each.things[0] in item.things for each in self.open())
            lease = e.Claimed(
                key=key, agent=task.agent, task=task.key, name=item.name, things=item.things, was_listed=was_listed
            )
            self.leases.grant(lease)
        others = (each for each in self.leases.live.values() if each.task != task.key and not lease.was_listed)
        alike = [f"{each.agent} has {each.name}" for each in others if likeness(each.name, lease.name) >= _ALIKE]
        warning = f"If that is the same work as this, release it: {listed(alike, 3)}." if alike else ""
        return "\n".join(filter(None, (f"Claimed {lease.name}.", self._backlog.detail(lease.things), warning)))

    def release(self, task: Task, name: str, why: str) -> None:
        held, test = self.leases.held_by(task.key), TEST + bare(name)
        meant = [
            lease
            for lease in held
            if named(lease.name) == named(name) or test in lease.things or lease.things[0].startswith(f"{test}::")
        ]
        if held and not meant:
            raise ToolError(f"You have no claim {one_line(name)}. Yours are {listed(lease.name for lease in held)}.")
        for lease in meant:
            self.leases.end(lease, "dropped", why, self._activity.work_landed_by(task.agent))

    def add(self, key: str, task: Task, name: str, text: str) -> None:
        backlog, thing = self._backlog, named(name)
        if thing in backlog.listed and backlog.listed[thing].key == key:
            return
        if thing in backlog.listed or thing in self.leases.newest or backlog.resolve(name):
            raise ToolError(f"There is already a task {one_line(name)}, open, claimed or done.")
        if len(backlog.listed) >= _MOST_LISTED:
            raise ToolError(f"A run can list {_MOST_LISTED:,} tasks, and this one has.")
        self._context.journal.add(e.TaskListed(key=key, agent=task.agent, name=" ".join(name.split()), text=text))

    def title(self, task: Task) -> str:
        """The task's claims, since its own title says only what the whole team is for."""
        names = [lease.name for lease in (*self.leases.held_by(task.key), *self.leases.lapsed(task.key))]
        return one_line(f"Work on {listed(names, 2)}", 72) if names else ""

    def task_added(self, task: Task, text: str) -> None:
        """The task is listed and claimed, so that peers see it and leave it alone."""
        name = f"{task.agent}: {one_line(text, 60)}"
        self._context.journal.add(e.TaskListed(key=task.key, name=name, text=text))
        self.claim(f"{task.key}/claim", task, name)

    def check_right(self, submission: Submission) -> str:
        """A lapsed claim that nobody else has taken is simply the task's own again."""
        key, task = submission.key, submission.task
        for number, lease in enumerate(self.leases.lapsed(task.key)):
            if successor := self.leases.successor(lease):
                return f"its claim on {lease.name} had lapsed, and was given to {successor.agent}"
            self.leases.grant(replace(lease, key=f"{key}/claim/{number}"))
        return ""

    def closed(self, task: Task) -> None:
        handoff = task.handoff
        assert handoff
        commit = self._activity.work_landed_by(task.agent)
        for lease in self.leases.held_by(task.key):
            why = one_line(handoff.problem or handoff.summary, 300)
            self.leases.end(lease, "dropped" if handoff.problem else "done", why, commit)

    def briefing(self, task: Task) -> str:
        if task.is_system_task:
            return ""
        held = self.leases.held_by(task.key)
        details = (f"You have claimed {lease.name}.\n{self._backlog.detail(lease.things)}" for lease in held)
        return "\n".join(details) or self.overview()

    def overview(self) -> str:
        """A bounded list of the work. It starts at another item each time, so that first choices differ."""
        items, live, verdict = self.open(), self.leases.live, self._backlog.standing.verdict
        first, self._shown = self._shown % max(1, len(items)), self._shown + 1
        return self._context.prompt(
            "backlog",
            standing=verdict.headline() if self._context.judge else "",
            open={item.name: self._backlog.headline(item) for item in (items[first:] + items[:first])[:_OPEN_SHOWN]},
            open_count=len(items),
            claims=[(each.agent, one_line(each.name)) for each in islice(reversed(live.values()), _CLAIMS_SHOWN)],
            claim_count=len(live),
            failures=[(each.agent, one_line(each.name), one_line(each.why, 200)) for each in self._failures],
            done=[one_line(each.name, 60) for each in islice(reversed(self._backlog.done.values()), _CLAIMS_SHOWN)],
        )

    def open(self) -> list[Item]:
        if self._open is None:
            self._open = self._backlog.open(self._green.tests_in_repair() if self._green else ())
        return self._open

    async def outlook(self, after: int) -> Outlook:
        while self._version == after:
            await self._changed.wait()
        context, folded, items, verdict = self._context, self._activity, self.open(), self._backlog.standing.verdict
        head = context.trunk.head.oid
        is_behind = (self._green and not self._green.has_judged(head)) or (self._must_look and self._seen != head)
        return Outlook(
            version=self._version,
            has_claims=True,
            open=len(items),
            first=items[0].name if items else "",
            choosing=folded.choosing[""],
            working=len(context.task_tree.open) + bool(is_behind),
            passes=verdict.green,
            has_failing_tests=bool(verdict.failing),
            audited=folded.audited,
            fruitless=folded.fruitless,
            finds=folded.finds,
            landings=folded.landings,
            landings_since={label: folded.landings - count for label, count in folded.began_at.items()},
        )

    def background(self) -> Iterable[Coroutine[Any, Any, None]]:
        return self._watch_leases(), self._follow_trunk()

    async def _watch_leases(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self._context.config.claims.lease / 4))
            for lease in self.leases.expire():
                text = f"Your claim on {lease.name} has lapsed. Claim it again; if another has it by now, finish."
                self._context.task_tree.mail.send(f"{lease.key}/lapsed", lease.agent, Letter(SHOAL, text))

    async def before_round(self) -> None:
        """Take in what fails at the head. Usually the gate has told already."""
        context, head = self._context, self._context.trunk.head
        position, standing = context.trunk.position(head.oid), self._backlog.standing
        if context.judge and (standing.position != position or not standing.is_known):
            verdict = await context.judge.verdict(head.tree)
            if self._backlog.standing.position <= position:
                context.journal.add(head_judged(head.oid, verdict))
        if context.oracle:
            found = await context.oracle.bisect(head.tree, context.places)
            if found.problem:
                context.journal.add(e.Noted(text=f"Oracle bisection: {one_line(found.problem, 300)}"))
            self._backlog.take_culprits(found, position)
        self._seen = head.oid
        self._announce_change()

    async def _follow_trunk(self) -> None:
        while self._must_look:
            while self._seen == self._context.trunk.head.oid:
                await self._changed.wait()
            await self.before_round()

    def caveats(self, delivered: Commit) -> list[str]:
        names = [each.name for thing, each in self._backlog.listed.items() if thing not in self._backlog.done]
        return [f"Agents listed tasks that were not done: {listed(map(one_line, names), 5)}."] if names else []

    def undone(self) -> Iterable[str]:
        return (f'Nobody finished the listed task "{one_line(name)}".' for name in self._backlog.never_finished())

    @property
    def _must_look(self) -> bool:
        return bool(self._context.oracle or (self._context.judge and self._context.config.gate == "off"))

    def _reason_against(self, task: Task, item: Item) -> str:
        backlog = self._backlog
        if done := backlog.done.get(item.things[0]):
            return f"{done.agent} has done it ({one_line(done.why, 200)}). For further work, use another name"
        if item.name in backlog.standing.verdict.passing or backlog.awaits_verdict(item.things[0]):
            return "work on it has landed already"
        if len(self.leases.held_by(task.key)) >= _MOST_CLAIMS:
            return f"you hold {_MOST_CLAIMS} claims, which is the most"
        return ""

    def _claim_for(self, task: Task) -> None:
        if task.spec.claim:
            with suppress(ToolError):
                self.claim(f"{task.key}/claim", task, task.spec.claim)

    def _hear(self, event: e.Event) -> None:
        if isinstance(event, (*peer_activity.KINDS, e.HeadJudged, e.GreenMarked)):
            self._backlog.hear(event)
            self._follow(event)
            self._announce_change()

    def _follow(self, event: e.Event) -> None:
        self._activity.hear(event)
        if isinstance(event, e.ClaimEnded) and (event.how != "done" or not event.commit):
            self._failures.append(event)

    def _announce_change(self) -> None:
        self._version, self._open = self._version + 1, None
        self._changed.set()
        self._changed = asyncio.Event()
