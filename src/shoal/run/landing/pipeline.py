"""The way of a change to the trunk: past the mechanisms, through the queue and, if it conflicts, to a merger."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace

from msgspec import structs

from shoal.core.errors import ToolError
from shoal.core.text import excerpt, listed, one_line, printable
from shoal.core.work import MERGER, Change, Landing, Rebased, Task, TaskSpec
from shoal.journal.events import Wait, Waiting
from shoal.mechanisms.base import Submission
from shoal.run.landing.lock_files import LockFiles
from shoal.run.landing.queue import Offer, conflict
from shoal.run.landing.sides import Sides
from shoal.run.scheduler import AgentScheduler
from shoal.run.wiring import RunServices
from shoal.trunk.trunk import Draft

_SUMMARY_BYTES = 4000
_LOCK_TRIES = 5


@dataclass(frozen=True)
class _Merge:
    """What a merger works on."""

    submission: Submission
    title: str
    locks: set[str]
    """The lock files to write again once it has resolved the rest."""


class LandingPipeline:
    def __init__(self, services: RunServices, scheduler: AgentScheduler) -> None:
        self._services, self._scheduler = services, scheduler
        self._queue, self._mechanisms, self._megafiles = (
            services.queue,
            services.mechanisms,
            services.mechanisms.megafiles,
        )
        self._in_conflict: dict[str, _Merge] = {}
        """By the merger's task."""
        self._locks = LockFiles(services.context, services.workspaces)
        self._sides = Sides(services)
        self._locking = asyncio.Lock()
        """Held until new lock files have landed, since two made on one trunk would only conflict again."""
        self._merging: set[str] = set()
        self._merge_ended = asyncio.Condition()

    async def land(
        self,
        key: str,
        task: Task,
        change: Change,
        summary: str,
        licensed: bool = False,
        title: str = "",
        is_last: bool = False,
    ) -> Landing:
        locks: set[str] = set()
        if merge := self._in_conflict.get(task.key):
            title, locks = merge.title, merge.locks
            submission = replace(merge.submission, key=key, change=change, summary=summary, by_merger=True)
        else:
            submission = Submission(key, task, change, summary, change.base, licensed, is_last=is_last)
        if claims := self._mechanisms.claims:
            title = title or claims.title(submission.task)
        offer = self._offer(submission, task, title)
        if key in self._queue.results or not change.files:
            pass
        elif claims and (fenced := claims.fence(key, submission.task)):
            return await self._queue.turn_down(offer, Landing("refused", detail=fenced, final=True))
        elif objection := await self._objection(submission, task) or await self._question(offer, task):
            return await self._queue.turn_down(offer, Landing("refused", detail=objection))
        elif not submission.by_merger:
            await self._hold(task, change.files)
        with self._megafiles.under_way(change.files):
            landing = await (self._relock(offer, locks) if locks and change.files else self._submit(offer))
            landing = await self._past_lock_files(offer, landing, locks)
            if not landing.conflict:
                return landing
            locks |= self._locks.in_conflict(landing.conflict)
            rest = self._locks.set_aside(landing.conflict)
            if submission.by_merger:
                return conflict(rest)
            self._note_wait(task, "merger", listed(rest.conflicts))
            async with self._alone_on(rest.conflicts):
                return await self._merge(_Merge(submission, title, locks | self._locks.in_change(change)), rest)

    async def _objection(self, submission: Submission, task: Task) -> str:
        self._note_wait(task, "landing")
        return (
            self._services.rules.objection(submission.change)
            or self._mechanisms.check_static(submission)
            or await self._mechanisms.check_async(submission)
        )

    async def _question(self, offer: Offer, task: Task) -> str:
        """Where no gate comes first, the agent would be gone by the time that the judge could ask."""
        if offer.reason or self._services.plan.config.gate == "before":
            return ""
        return await self._services.reasons.question(task.key, offer.change)

    async def _hold(self, task: Task, paths: Collection[str]) -> None:
        while splitter := self._megafiles.holder(task, paths):
            slot, path = self._scheduler.places.get(task.key), self._services.context.local(splitter.spec.subject)
            async with slot.stepping_aside("split", path) if slot else nullcontext():
                await self._services.task_tree.handoff(splitter.key)
            self._note_wait(task, "landing")

    async def _submit(self, offer: Offer) -> Landing:
        splits, is_new = self._megafiles.splits, offer.key not in self._queue.results
        if is_new and splits.since(offer.change):
            carried = await splits.carry_over(offer.change)
            if carried.conflicts:
                return await self._queue.turn_down(offer, conflict(carried))
            offer = structs.replace(offer, change=carried.change)
        landing = await self._queue.submit(offer)
        if is_new and landing.conflict:
            self._megafiles.conflicted(offer.key, landing.conflict.conflicts)
        return landing

    async def _past_lock_files(self, offer: Offer, landing: Landing, locks: set[str]) -> Landing:
        """Offer it again for as long as nothing but lock files conflicts. Each try has a key of its own."""
        tries = 0
        while landing.conflict and not self._locks.set_aside(landing.conflict).conflicts:
            tries += 1
            again = structs.replace(offer, key=f"{offer.key}/locks/{tries}")
            if tries > _LOCK_TRIES and again.key not in self._queue.results:
                moving = (
                    f"Others changed {listed(landing.conflict.conflicts)} first, {tries} times in a row. Try again."
                )
                return await self._queue.turn_down(again, Landing("refused", detail=moving))
            landing = await self._relock(again, locks)
        return landing

    async def _relock(self, offer: Offer, locks: set[str]) -> Landing:
        """Submit it on the trunk as it is now, with `locks` and the lock files that conflict written again."""
        if offer.key in self._queue.results:
            return await self._queue.submit(offer)
        async with self._locking:
            rebased = self._megafiles.splits.rebase(offer.change)
            rest, paths = self._locks.set_aside(rebased), locks | self._locks.in_conflict(rebased)
            if rest.conflicts:
                return await self._queue.turn_down(offer, conflict(rebased))
            try:
                change, note = await self._locks.regenerate(rest.change, paths)
            except ToolError as error:
                why = f"{listed(sorted(paths))} could not be written again on top of the trunk, {rest.change.base[:12]}"
                return await self._queue.turn_down(offer, Landing("refused", detail=f"{why}. {error}"))
            if not change.files and paths:
                why = f"nothing is left of its change once {listed(sorted(paths))} is written again on top of the trunk"
                return await self._queue.turn_down(offer, Landing("unresolved", detail=why))
            return await self._submit(structs.replace(offer, change=change, note=note))

    async def _merge(self, merge: _Merge, first: Rebased) -> Landing:
        board, submission = self._services.task_tree, merge.submission
        await self._services.journal.flush()
        self._in_conflict[key := f"{submission.key}/merge"] = merge
        self._scheduler.launch(board.tasks.get(key) or board.open_task(key, self._merger(submission, first)))
        merged = await board.handoff(key)
        del self._in_conflict[key]
        if merged.commit:
            said = one_line(merged.summary, 600)
            return Landing("landed", merged.commit, f"{merged.note} {merged.agent} resolved a conflict first: {said}")
        why = merged.problem or f"it kept the trunk's side only. {one_line(merged.summary, 600)}"
        return Landing(
            "unresolved", detail=f"its change conflicts with the trunk, and {merged.agent} landed nothing: {why}"
        )

    def _merger(self, submission: Submission, first: Rebased) -> TaskSpec:
        """On the trunk as it is now, which has moved on if other mergers had these files first."""
        author, splits = submission.task, self._megafiles.splits
        rebased = splits.rebase(submission.change, by_hand=splits.left_to_a_merger(submission.change, first))
        rebased = self._locks.set_aside(rebased)
        brief = self._sides.brief(submission, rebased)
        title = f"Merge {author.agent}'s changes to {listed(rebased.conflicts, 3)}"
        return TaskSpec(MERGER, brief, title=title, parent=author.key, start=rebased.change)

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

    def _offer(self, submission: Submission, task: Task, title: str) -> Offer:
        author, mechanisms = submission.task, self._mechanisms
        trailers = [
            f"Shoal-Run: {self._services.created.run}",
            f"Shoal-Agent: {author.agent}",
            f"Shoal-Task: {author.key}",
        ]
        if submission.by_merger:
            trailers.append(f"Shoal-Merged-By: {task.agent}")
        parts = (
            title or ("Break: " * submission.licensed + (author.spec.title or "Change")),
            printable(excerpt(submission.summary, _SUMMARY_BYTES)).strip(),
            "\n".join(trailers),
        )
        reasons = self._services.reasons
        # Nobody can be asked for a licensed break or for a branch that is merged, so their own words stand.
        said = self._services.merging.reason if self._services.merging else submission.summary * submission.licensed
        reason = reasons.of(task.key) or reasons.of(author.key) or said

        def on_landed(draft: Draft) -> None:
            if submission.is_last:
                self._scheduler.line_up(author)
            mechanisms.landed(mechanisms.merged(submission, draft))
            reasons.note_landing(submission.key, author.agent, reason, draft.parent.tree, draft.commit.tree)

        return Offer(
            submission.key,
            author.agent,
            "\n\n".join(part for part in parts if part),
            submission.change,
            skips_gate=submission.licensed,
            vet=lambda draft: mechanisms.check_merged(mechanisms.merged(submission, draft)),
            on_landed=on_landed,
            reason=reason,
        )

    def _note_wait(self, task: Task, on: Wait, detail: str = "") -> None:
        if not task.handoff:
            self._services.journal.add(Waiting(agent=task.agent, on=on, detail=detail))
