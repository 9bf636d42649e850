from shoal.agents.tools.base import Call

_DIFF_BYTES = 2000


async def news_of_overlaps(call: Call) -> str:
    """A notice that the trunk has changed files which the agent is editing. Empty if it has not."""
    # In a shared workspace, the landings are of these very files.
    if call.task.spec.output not in ("land", "propose") or call.working_copy.is_shared:
        return ""
    change, head = call.change, await call.hub.trunk.head()
    since = {path: known for path in change.files if (known := call.working_copy.heard.get(path, change.base)) != head}
    call.working_copy.heard = dict.fromkeys(change.files, head)
    paths, diff = await call.hub.trunk.changes(since, head, min(_DIFF_BYTES, call.room // 2)) if since else ([], "")
    merged = call.role.follows_trunk or change.base == head
    return call.prompt("trunk-changed", paths=paths, diff=diff, merged=merged) if paths else ""
