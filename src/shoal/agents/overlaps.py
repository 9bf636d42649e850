"""Telling an agent that the trunk has changed a file which it is editing."""

from shoal.agents.tool import Call

_DIFF_BYTES = 2000


class Overlaps:
    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        """For each edited file, the newest commit that the agent has heard of. A resume may repeat one notice."""

    async def news(self, call: Call) -> str:
        # In a shared workspace, the landings are of these very files.
        if call.task.spec.output not in ("land", "propose") or call.desk.is_shared:
            return ""
        change, head = call.change, await call.hub.head()
        since = {path: known for path in change.files if (known := self._known.get(path, change.base)) != head}
        self._known = dict.fromkeys(change.files, head)
        paths, diff = await call.hub.changes(since, head, min(_DIFF_BYTES, call.room // 2)) if since else ([], "")
        merged = call.role.follows_trunk or change.base == head
        return call.prompt("trunk-changed", paths=paths, diff=diff, merged=merged) if paths else ""
