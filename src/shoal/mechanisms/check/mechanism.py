from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from shoal.agents.tools.base import Call, Result, Role, Tool
from shoal.config.schema.run import Config
from shoal.core.verdict import Sample, Verdict
from shoal.core.work import MERGER, Change, Task
from shoal.git.tree import Tree
from shoal.judge.verdicts.report import full_log, report
from shoal.mechanisms.base import Mechanism
from shoal.mechanisms.context import MechanismContext


class Checks(Mechanism):
    """Runs the judge's check for an agent that asks, and reports what changed since its last run."""

    order = 120

    @classmethod
    def is_needed(cls, context: MechanismContext) -> bool:
        return context.judge is not None

    @classmethod
    def tools(cls, config: Config, role: Role, decides: bool) -> Iterable[Tool[Any]]:
        return [CHECK] if config.is_judged else []

    @classmethod
    def roles(cls, config: Config) -> Iterable[tuple[Role, bool]]:
        return [(Role(MERGER, "merger", [CHECK]), True)] if config.is_judged else []

    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        assert context.judge
        self._judge = context.judge
        self._last: dict[str, dict[float, Tree]] = {}
        """The tree that was last checked, by task and then by share."""

    async def run(self, task: Task, change: Change, share: float) -> tuple[bool, str, str]:
        """Whether `change` passes the agent's own sample of the tests, a report on it, and the full log."""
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
        if share < 1:
            return await self._judge.sampled(tree, Sample(task.agent, share))
        return await self._judge.verdict(tree, for_agent=True)


class _Check(BaseModel):
    percent: Annotated[int, BeforeValidator(lambda value: value.strip("% ") if isinstance(value, str) else value)] = (
        Field(100, ge=1, le=100, description="1 or 10 runs only your own fixed sample of the tests, which is quicker.")
    )


async def _check(call: Call, check: _Check) -> Result:
    await call.working_copy.save()
    call.working_copy.require_saved()
    change = call.working_copy.change
    passed, report, log = await call.hub.mechanism(Checks).run(call.task, change, check.percent / 100)
    lines = [report]
    if call.task.spec.output == "land" and (objection := await call.hub.trunk.objection(call.task.key, change)):
        lines.append(f"ERROR This cannot land. {objection}")
    if log.strip():
        lines.append(f"Full log: {await call.working_copy.workspace.keep_text(log)}")
    return Result("\n".join(filter(None, lines)), "ok" if passed else "failed")


CHECK = Tool(
    "check",
    "Have the judge check your files as they are, and get a short report.",
    _Check,
    _check,
    waits_for_commands=True,
    optional=True,
)
