"""Running the judge's check for an agent that asks."""

from shoal.core.verdict import Sample, Verdict
from shoal.core.work import Change, Task
from shoal.git.tree import Tree
from shoal.judge.judge import Judge
from shoal.judge.verdicts.report import full_log, report
from shoal.mechanisms.base import Mechanism
from shoal.mechanisms.context import MechanismContext


class Checks(Mechanism):
    def __init__(self, context: MechanismContext, judge: Judge) -> None:
        super().__init__(context)
        self._judge = judge
        self._last: dict[str, dict[float, Tree]] = {}
        """By task, then by share."""

    async def run(self, task: Task, change: Change, share: float) -> tuple[bool, str, str]:
        store, last = self._context.store, self._last.setdefault(task.key, {})
        tree = store.tree_with(change)
        verdict = await self._verdict(task, tree, share)
        earlier, since = self._judge.known(store.tree(change.base)), "the commit that you started from"
        if share in last:
            earlier, since = await self._verdict(task, last[share], share), "your last run"
        lines = report(verdict, earlier, since, self._judge.flaky)
        last[share] = tree
        return verdict.green, "\n".join(lines), full_log(verdict, self._judge.log(verdict))

    def closed(self, task: Task) -> None:
        self._last.pop(task.key, None)

    async def _verdict(self, task: Task, tree: Tree, share: float) -> Verdict:
        return await (
            self._judge.sampled(tree, Sample(task.agent, share))
            if share < 1
            else self._judge.verdict(tree, for_agent=True)
        )
