from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from shoal.agents.tools.base import Call, Role, Tool
from shoal.config.loading.validation import did_you_mean
from shoal.config.schema.fields import Strings
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.core.text import excerpt, listed, one_line
from shoal.core.work import Letter, Task, TaskSpec
from shoal.journal.events import Landed
from shoal.mechanisms.base import Mechanism, MergedSubmission
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.decisions.decision_index import Revision
from shoal.mechanisms.decisions.design_docs import RECONCILER
from shoal.mechanisms.decisions.mechanism import Decisions
from shoal.mechanisms.edits import Edit, as_diff, edits_between
from shoal.mechanisms.generated import is_generated

DISPUTE, CONTENTION = "dispute", "contention"
_TOUCHES_KEPT = 6
_DIFF_BYTES = 3000


class _Touch(NamedTuple):
    commit: str
    agent: str
    subtree: str


class Reconciling(Mechanism):
    """Starts a reconciler when decisions are disputed, or subtrees keep undoing each other in a file."""

    order = 40

    @classmethod
    def is_needed(cls, context: MechanismContext) -> bool:
        return context.config.decisions.enabled

    @classmethod
    def tools(cls, config: Config, role: Role, decides: bool) -> Iterable[Tool[Any]]:
        return [_TOOL] if config.decisions.enabled else []

    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        self._decisions: Decisions = context.mechanisms[Decisions]
        self._register = self._decisions.register
        self._goal = excerpt(context.config.goal, 8000)
        self._disputes = context.chores(DISPUTE)
        self._contests = {task.spec.subject: task for task in context.chores(CONTENTION)}
        self._touches: defaultdict[str, deque[_Touch]] = defaultdict(lambda: deque(maxlen=_TOUCHES_KEPT))
        for event in context.journal.events(Landed):
            for path in event.files:
                self._note(path, event.commit, event.agent)

    def dispute(self, key: str, task: Task, ids: Sequence[str], why: str) -> str:
        context, names = self._context, sorted({name.strip().lower() for name in ids})
        if key in context.task_tree.tasks:
            return context.task_tree.tasks[key].agent
        for name in names:
            if name not in self._register:
                raise ToolError(f"There is no decision {one_line(name, 70)}.", did_you_mean(name, self._register))
        earlier = [each for each in self._disputes if not set(names).isdisjoint(each.spec.subject.split())]
        if busy := next((each for each in earlier if not each.handoff), None):
            context.task_tree.mail.send(key, busy.agent, Letter(task.agent, f"On {listed(names, 20)}: {why}"))
            return busy.agent
        if sum(set(names) <= set(each.spec.subject.split()) for each in earlier) >= context.config.limits.rounds:
            raise ToolError(f"{listed(names)} has been reconciled often enough. Keep to it, and report your concern.")
        shown = self._register.describe(self._register[name] for name in names)
        brief = context.prompt("dispute", decisions=shown, agent=task.agent, why=excerpt(why, 4000), goal=self._goal)
        spec = TaskSpec(
            RECONCILER, brief, title=f"Reconcile {listed(names, 3)}", chore=DISPUTE, subject=" ".join(names)
        )
        self._disputes.append(context.task_tree.open_task(key, spec))
        return self._disputes[-1].agent

    def landed(self, merged: MergedSubmission) -> None:
        for path, edit in merged.edits.items():
            self._note(path, merged.commit, merged.draft.author)
            touches = self._touches.get(path, ())
            contested = len({touch.subtree for touch in touches}) > 1 and not is_generated(path, edit.new)
            if contested and len(touches) > self._context.config.decisions.undos:
                self._look_for_undoing(path, list(touches))

    def closed(self, task: Task) -> None:
        context, handoff = self._context, task.handoff
        if task.spec.role != RECONCILER or not handoff:
            return
        if handoff.problem:
            context.note(f"{task.agent} did not reconcile {task.spec.subject}: {one_line(handoff.problem, 200)}")
        elif task.spec.chore == CONTENTION and handoff.commit:
            # The contested file has no reference yet by which the ruling could reach it.
            before = context.trunk.parent(handoff.commit).tree
            ruling = Revision.of(edits_between(context, before, before.diff(context.store.tree(handoff.commit))))
            if ids := [each.id for each in ruling.made]:
                self._decisions.follow_ups.open(f"{task.key}/follow", {task.spec.subject: {name: [] for name in ids}})
                self._tell_sides(task, ids)

    def _note(self, path: str, commit: str, agent: str) -> None:
        board, contest = self._context.task_tree, self._contests.get(path)
        task, position = board.latest[agent], self._context.trunk.position
        if task.is_system_task or (contest and position(commit) <= position(contest.key.split("/")[1])):
            return
        above = task.spec.parent and task.spec.role != self._context.decider
        self._touches[path].append(_Touch(commit, agent, board.tasks[task.spec.parent].agent if above else agent))

    def _look_for_undoing(self, path: str, touches: list[_Touch]) -> None:
        context = self._context
        if (earlier := self._contests.get(path)) and not earlier.handoff:
            return
        edits = {touch: self._edit(path, touch.commit) for touch in touches}
        undone = {
            touch: other
            for touch in touches
            for other in takewhile(touch.__ne__, touches)
            if other.subtree != touch.subtree and _undoes(edits[touch], edits[other])
        }
        if touches[-1] not in undone or len(undone) < context.config.decisions.undos:
            return
        involved = [touch for touch in touches if touch in undone or touch in undone.values()]
        rounds = [
            {
                "agent": touch.agent,
                "subtree": touch.subtree,
                "task": context.task_tree.latest[touch.agent].spec.title,
                "diff": excerpt(as_diff(context.local(path), edits[touch]), _DIFF_BYTES),
            }
            for touch in involved
        ]
        brief = context.prompt("contention", path=context.local(path), rounds=rounds, goal=self._goal)
        sides = " ".join(dict.fromkeys(touch.subtree for touch in involved))
        title = f"Settle the back and forth in {context.local(path)}"
        spec = TaskSpec(RECONCILER, brief, title=title, label=sides, chore=CONTENTION, subject=path)
        if task := context.open_chore(f"{CONTENTION}/{touches[-1].commit}/{len(context.task_tree.tasks)}", spec):
            self._contests[path] = task
        del self._touches[path]

    def _tell_sides(self, task: Task, ids: list[str]) -> None:
        board, path = self._context.task_tree, self._context.local(task.spec.subject)
        ruling = self._register.describe(self._register[name] for name in ids if name in self._register)
        letter = Letter(
            task.agent, f"Your subtree and another kept undoing each other in {path}. Keep to this:\n{ruling}"
        )
        for side in task.spec.label.split():  # One that has finished reads it if it is resumed.
            board.mail.send(f"{task.key}/ruling/{side}", side, letter)

    def _edit(self, path: str, commit: str) -> Edit:
        context = self._context
        trees = context.trunk.parent(commit).tree, context.store.tree(commit)
        return Edit(*(context.text(tree.file(path)) for tree in trees))


def _undoes(later: Edit, earlier: Edit) -> bool:
    """Whether an edit puts back most of what the earlier took out or, if that only added, takes most of that out."""
    done, reverted = (earlier.removed, later.added) if _weight(earlier.removed) else (earlier.added, later.removed)
    return _weight(done & reverted) * 2 > _weight(done)


def _weight(lines: Counter[str]) -> int:
    """A lone bracket or keyword comes and goes with any edit."""
    return sum(count for line, count in lines.items() if len(line.strip()) > 4)


class _Dispute(BaseModel):
    ids: Strings = Field(min_length=1, max_length=10)
    why: str = Field(min_length=1, description="What contradicts what, or what is wrong, with the evidence.")


async def _dispute(call: Call, dispute: _Dispute) -> str:
    agent = call.hub.mechanism(Reconciling).dispute(call.key, call.task, dispute.ids, dispute.why)
    return f"{agent} is reconciling this. Go on with the decisions as they stand: code that refers to one is updated."


_TOOL = Tool("dispute_decision", "Have decisions that contradict, or are wrong, reconciled.", _Dispute, _dispute)
