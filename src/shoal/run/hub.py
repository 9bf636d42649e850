"""The one door from agents and teams to shared state."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from shoal.core.conversation import Reply, Request
from shoal.core.errors import ToolError
from shoal.core.text import excerpt, listed, one_line, printable
from shoal.core.verdict import Verdict
from shoal.core.work import MERGER, USER, Change, Handoff, Landing, Letter, Rebased, Task, TaskSpec
from shoal.journal.events import Decided, Waiting
from shoal.run.engine import Engine
from shoal.run.queue import Offer
from shoal.run.staff import Staff

_SUMMARY_BYTES = 4000


class RunHub:
    def __init__(
        self, engine: Engine, time_used: Callable[[], float], on_failure: Callable[[BaseException], None]
    ) -> None:
        self._engine = engine
        self._board = engine.board
        self._time_used = time_used
        self._decided = {event.key: event.value for event in engine.journal.events(Decided)}
        self._merging: set[str] = set()
        self._merge_ended = asyncio.Condition()
        self.staff = Staff(
            self, engine.journal, engine.board, engine.workspaces, engine.kits, engine.plan.agents, on_failure
        )

    async def complete(
        self, key: str, agent: str, role: str, request: Request, input_bound: int, aside: bool = False
    ) -> Reply:
        return await self._engine.caller.complete(
            key=key, agent=agent, role=role, request=request, input_bound=input_bound, aside=aside
        )

    async def pressure(self) -> tuple[float, float]:
        return self._engine.ledger.used_share, self._time_used()

    async def open_task(self, key: str, spec: TaskSpec) -> Task:
        task = self._board.open_task(key, spec)
        self.staff.launch(task)
        return task

    async def wait_for_task(self, key: str) -> Handoff:
        return await self._board.handoff(key)

    async def subtasks(self, parent: str, before: str = "") -> Sequence[Task]:
        return self._board.opened_by(self._board.tasks[parent].agent, before)

    async def workers(self, parent: str, before: str = "") -> Mapping[str, Task]:
        return self._board.workers_of(self._board.tasks[parent].agent, before)

    async def send(self, key: str, sender: str, recipient: str, text: str) -> None:
        if key in self._board.mail.sent:
            return
        task = self._board.latest.get(recipient)
        if not task or task.handoff or recipient == sender:
            others = listed((task.agent for task in self._board.open.values() if task.agent != sender), 30)
            raise ToolError(f"{one_line(recipient)} is not another agent at work. Those are: {others or 'none'}.")
        self._board.mail.send(key, recipient, Letter(sender, text))

    async def read_letters(self, key: str, agent: str, most: int) -> Sequence[Letter]:
        return self._board.mail.read(key, agent, most)

    async def wait_for_letters(self, key: str, agent: str) -> bool:
        while not self._board.mail.has_letters(key, agent) and self._board.expects_handoff(agent):
            await self._board.mail.next_arrival(agent)
        return any(letter.sender == USER for letter in self._board.mail.unread(agent))

    async def decide(self, key: str, value: Any) -> Any:
        if key not in self._decided:
            self._decided[key] = value
            self._engine.journal.add(Decided(key=key, value=value))
        return self._decided[key]

    async def head(self) -> str:
        return self._engine.trunk.head.oid

    async def rebase(self, change: Change, landed: Change | None = None) -> Rebased:
        return self._engine.trunk.rebase(change, landed=landed)

    async def was_offered(self, key: str) -> bool:
        return key in self._engine.queue.results

    async def objection(self, change: Change) -> str:
        return self._engine.rules.objection(change)

    async def judge(self, change: Change | None = None) -> Verdict | None:
        engine = self._engine
        if not engine.judge:
            return None
        return await engine.judge.verdict(engine.store.tree_with(change) if change else engine.trunk.head.tree)

    async def paths(self) -> Mapping[str, bool]:
        engine = self._engine
        prefix = f"{engine.created.subfolder}/".lstrip("/")
        inside = (path for path, _ in engine.trunk.head.tree.walk() if path.startswith(prefix))
        return {path.removeprefix(prefix): path in engine.protection.files for path in inside}

    async def land(self, key: str, task: str, change: Change, summary: str) -> Landing:
        owner = self._board.tasks[task]
        if change.files and not owner.handoff:
            self._engine.journal.add(Waiting(agent=owner.agent, on="landing"))
        landing = await self._engine.queue.submit(self._offer(key, owner, change, summary))
        if not landing.conflict or owner.spec.role == MERGER:
            return landing
        if not owner.handoff:
            self._engine.journal.add(Waiting(agent=owner.agent, on="merger", detail=listed(landing.conflict.conflicts)))
        async with self._alone_on(landing.conflict.conflicts):
            return await self._merge(f"{key}/merge", owner, change, summary)

    async def _merge(self, key: str, owner: Task, change: Change, summary: str) -> Landing:
        rebased = self._engine.trunk.rebase(change)
        inside = f"{self._engine.created.subfolder}/".lstrip("/")
        brief = self._engine.kits[MERGER].templates.render(
            "conflict",
            conflicts={path.removeprefix(inside): what for path, what in rebased.conflicts.items()},
            author=owner.agent,
            summary=excerpt(summary, _SUMMARY_BYTES),
        )
        title = f"Merge {owner.agent}'s changes to {listed(rebased.conflicts, 3)}"
        await self.open_task(key, TaskSpec(MERGER, brief, title=title, parent=owner.key, start=rebased.change))
        merged = await self.wait_for_task(key)
        if merged.commit:
            said = one_line(merged.summary, 600)
            return Landing("landed", merged.commit, f"{merged.note} {merged.agent} resolved a conflict first: {said}")
        why = merged.problem or f"it kept the trunk's side only. {one_line(merged.summary, 600)}"
        return Landing(
            "unresolved", detail=f"its change conflicts with the trunk, and {merged.agent} landed nothing: {why}"
        )

    @asynccontextmanager
    async def _alone_on(self, paths: Collection[str]) -> AsyncIterator[None]:
        """Two mergers on one file would only conflict with each other."""
        async with self._merge_ended:
            await self._merge_ended.wait_for(lambda: self._merging.isdisjoint(paths))
            self._merging.update(paths)
        try:
            yield
        finally:
            self._merging.difference_update(paths)
            async with self._merge_ended:
                self._merge_ended.notify_all()

    def _offer(self, key: str, task: Task, change: Change, summary: str) -> Offer:
        author = self._board.tasks[task.spec.parent] if task.spec.role == MERGER else task
        trailers = [
            f"Shoal-Run: {self._engine.created.run}",
            f"Shoal-Agent: {author.agent}",
            f"Shoal-Task: {author.key}",
        ]
        if author is not task:
            trailers.append(f"Shoal-Merged-By: {task.agent}")
        parts = (
            author.spec.title or "Change",
            printable(excerpt(summary, _SUMMARY_BYTES)).strip(),
            "\n".join(trailers),
        )
        return Offer(key, author.agent, "\n\n".join(part for part in parts if part), change)
