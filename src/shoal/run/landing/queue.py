import asyncio
from collections.abc import Callable

from msgspec import Struct

from shoal.core.text import counted, listed
from shoal.core.verdict import Verdict
from shoal.core.work import Change, Landing, Rebased
from shoal.git.tree import Tree
from shoal.journal.events import Landed, NotLanded
from shoal.journal.writer import Journal
from shoal.judge.judge import Judge, head_judged
from shoal.run.landing.rules import LandingRules
from shoal.trunk.trunk import Commit, Draft, Trunk


class Offer(Struct, frozen=True, gc=False):
    """A change as the queue takes it, with its commit message."""

    key: str
    author: str
    message: str
    change: Change
    skips_gate: bool = False
    vet: Callable[[Draft], str] | None = None
    """Why the commit may not land as it came out of the merge. Empty if it may."""
    on_landed: Callable[[Draft], None] | None = None
    """What this adds to the journal becomes durable with the landing."""
    note: str = ""
    """A sentence for the landing's detail."""
    reason: str = ""
    """Why it may change what tests of the starting commit expect. Without one, the gate asks."""


def conflict(rebased: Rebased) -> Landing:
    causes = listed((f"{path} ({what})" for path, what in rebased.conflicts.items()), 20)
    return Landing("conflict", detail=f"It conflicts with the trunk: {causes}.", conflict=rebased)


class MergeQueue:
    """The only way onto the trunk. It checks waiting changes as a batch, and bisects one that fails."""

    def __init__(
        self,
        trunk: Trunk,
        journal: Journal,
        rules: LandingRules,
        gate: Judge | None,
        hint: Callable[[Tree], str] = lambda _: "",
    ) -> None:
        """`hint` gives what else may be the cause where the gate finds a tree broken."""
        self._hint = hint
        self._trunk = trunk
        self._journal = journal
        self._rules = rules
        self._gate = gate
        self._waiting: dict[str, Offer] = {}
        self._batch: asyncio.Task[None] | None = None
        self.results: dict[str, Landing] = {}
        for event in journal.events(Landed, NotLanded):
            if isinstance(event, Landed):
                self.results[event.key] = Landing("landed", event.commit, event.detail)
            elif isinstance(event, NotLanded):
                self.results[event.key] = event.landing

    async def submit(self, offer: Offer) -> Landing:
        """Returns once the result is durable."""
        if offer.key in self.results:
            pass
        elif not offer.change.files:
            return Landing("empty", detail="No file was changed.")
        elif objection := self._rules.objection(offer.change):
            self._turn_down(offer, Landing("refused", detail=objection))
        elif self._gate:
            self._waiting[offer.key] = offer
            while offer.key not in self.results:
                self._batch = self._batch or asyncio.create_task(self._next_batch(self._gate))
                await self._batch
        elif draft := self._draft_on_head(offer):
            self._land(offer, draft, None)
        await self._trunk.settle()
        return self.results[offer.key]

    async def turn_down(self, offer: Offer, landing: Landing) -> Landing:
        """Answer an offer that is not to enter the queue."""
        self._turn_down(offer, landing)
        await self._trunk.settle()
        return landing

    async def _next_batch(self, gate: Judge) -> None:
        """All who wait share this task. They are cancelled only together, when the run ends, and it with them."""
        try:
            await self._check_batch(gate)
        finally:
            self._batch = None

    async def _check_batch(self, gate: Judge) -> None:
        for offer in [offer for offer in self._waiting.values() if offer.skips_gate]:
            if draft := self._draft_on_head(offer):
                self._land(offer, draft, None)
        head, stack = self._trunk.head, self._stack()
        if not stack:
            return

        async def objection(length: int) -> str:
            tree = stack[length - 1][1].commit.tree
            return await gate.regression(head.tree, tree) or await gate.question(head.tree, tree)

        good, bad = (0, len(stack)) if await objection(len(stack)) else (len(stack), 0)
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if await objection(middle) else (middle, bad)
        self._land_all(stack[:good], gate)
        if bad and (refusal := await self._refusal(gate, head, *stack[good])):
            self._turn_down(stack[good][0], Landing("refused", detail=refusal))
        elif bad:
            self._land_all(stack[good:bad], gate)

    async def _refusal(self, gate: Judge, head: Commit, offer: Offer, draft: Draft) -> str:
        """The check runs once more before a refusal, since a flaky test is not this change's fault."""
        before, after = head.tree, draft.commit.tree
        if offer.reason and not await gate.regression(before, after):
            return ""
        broken = await gate.regression(before, after, again=True)
        if broken and (hint := self._hint(after)):
            return f"{hint}\n{broken}"
        return broken or ("" if offer.reason else await gate.question(before, after))

    def _stack(self) -> list[tuple[Offer, Draft]]:
        """The waiting changes, each drafted on the one before."""
        stack: list[tuple[Offer, Draft]] = []
        for offer in list(self._waiting.values()):
            if not stack:
                if draft := self._draft_on_head(offer):
                    stack.append((offer, draft))
                continue
            tip = stack[-1][1].commit
            rebased = self._trunk.rebase(offer.change, tip)
            # A clash with a change that may yet be refused is no conflict so far: this one waits for the next batch.
            if rebased.change.files and not rebased.conflicts:
                draft = self._trunk.draft(tip, rebased.change.files, offer.author, offer.message)
                if not (offer.vet and offer.vet(draft)):
                    stack.append((offer, draft))
        return stack

    def _draft_on_head(self, offer: Offer) -> Draft | None:
        rebased = self._trunk.rebase(offer.change)
        if rebased.conflicts:
            self._turn_down(offer, conflict(rebased))
        elif not rebased.change.files:
            self._turn_down(offer, Landing("empty", detail="The trunk already has these changes."))
        else:
            draft = self._trunk.draft(self._trunk.head, rebased.change.files, offer.author, offer.message)
            if not (objection := offer.vet(draft) if offer.vet else ""):
                return draft
            self._turn_down(offer, Landing("refused", detail=objection))
        return None

    def _land_all(self, stack: list[tuple[Offer, Draft]], gate: Judge) -> None:
        if stack and (verdict := gate.known(stack[-1][1].commit.tree)):
            for offer, draft in stack:
                self._land(offer, draft, verdict)
            self._journal.add(head_judged(self._trunk.head.oid, verdict))

    def _land(self, offer: Offer, draft: Draft, verdict: Verdict | None) -> None:
        detail = f"Landed {draft.commit.oid[:10]}, {counted(len(draft.files), 'file')}: {listed(draft.files)}."
        if offer.note:
            detail += f" {offer.note}"
        if verdict:
            detail += f" On the trunk, {verdict.headline()}."
        self._trunk.advance(draft, offer.key, detail)
        self._answer(offer, Landing("landed", draft.commit.oid, detail))
        if offer.on_landed:
            offer.on_landed(draft)

    def _turn_down(self, offer: Offer, landing: Landing) -> None:
        self._journal.add(NotLanded(key=offer.key, agent=offer.author, landing=landing))
        self._answer(offer, landing)

    def _answer(self, offer: Offer, landing: Landing) -> None:
        self.results[offer.key] = landing
        self._waiting.pop(offer.key, None)
