from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shoal.agents.working_copy import WorkingCopy
from shoal.core.errors import ToolError
from shoal.core.hub import Hub
from shoal.core.record import Analysis, Listing, Survey
from shoal.core.work import Change, Task


@dataclass(frozen=True)
class ResearchClient:
    """What a tool can do with the research memory, on behalf of its agent."""

    _take_key: Callable[[str], str]
    _task: Task
    _hub: Hub
    _working_copy: WorkingCopy

    async def evaluate(self) -> str:
        """The judge's report on the agent's files as they are."""
        change = await self._files()
        if objection := await self._hub.trunk.objection(self._task.key, change):
            raise ToolError(objection)
        passed, report, log = await self._hub.research.evaluate(self._task.key, change)
        if passed or not log.strip():
            return report
        return f"{report}\nFull log: {await self._working_copy.workspace.keep_text(log)}"

    async def publish(self, kind: str, text: str, parents: Sequence[str] = (), detail: str = "") -> Listing:
        """Add a record. A result has the agent's files and the judge's score; a verification reruns its parent."""
        key, files = self._take_key("publish"), await self._files()
        return await self._hub.research.publish(key, self._task.key, kind, text, parents, detail, files)

    async def check_out(self, name: str) -> None:
        change = await self._hub.research.check_out(self._take_key("check_out"), self._task.key, name)
        await self._working_copy.replace(change)

    async def look_up(self, name: str) -> Listing:
        return await self._hub.research.look_up(self._task.key, name)

    async def builds_on(self) -> Listing:
        """The record from which the agent's files last came."""
        return await self._hub.research.builds_on(self._task.key)

    async def take_direction(self, text: str) -> None:
        await self._hub.research.take_direction(self._take_key("take_direction"), self._task.key, text)

    async def survey(self) -> Survey:
        return await self._hub.research.survey(self._task.spec)

    async def news(self) -> list[Listing]:
        return await self._hub.research.news(self._task.key)

    async def analyze(self) -> Analysis:
        return await self._hub.research.analyze()

    async def _files(self) -> Change:
        await self._working_copy.save()
        self._working_copy.require_saved()
        return self._working_copy.change
