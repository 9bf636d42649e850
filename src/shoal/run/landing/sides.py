import re
from collections import defaultdict, deque

from shoal.core.text import excerpt, one_line
from shoal.core.work import MERGER, Rebased, Task
from shoal.journal.events import Landed
from shoal.mechanisms.base import Submission
from shoal.mechanisms.context import MechanismContext
from shoal.run.patches import patches

_TASK = re.compile(r"^Shoal-Task: (.*)", re.MULTILINE)
_MOST_TASKS, _MOST_FILES = 3, 20
_PART_BYTES = 6000
_CONTEXT_LINES = 3


class Sides:
    """Writes a merger's brief: the task behind each side of a conflict, and what each did to the common version."""

    def __init__(self, context: MechanismContext) -> None:
        self._context = context
        self._landed: defaultdict[str, deque[tuple[str, str]]] = defaultdict(lambda: deque(maxlen=_MOST_TASKS))
        """For each path, the latest commits that changed it, each with its task."""
        self._read = 0

    def brief(self, submission: Submission, rebased: Rebased) -> str:
        """The brief for one conflict. The journal must have been flushed."""
        context, change, role_setup = self._context, submission.change, self._context.role_setups[MERGER]
        room = max(300, min(_PART_BYTES, role_setup.brief_bytes // 7))
        base, incoming = context.store.tree(change.base), context.store.tree_with(change)
        # Where the incoming change moved a file, the trunk's edits are under the old name.
        moved = (path for path, entry in change.files.items() if not entry and path not in rebased.conflicts)
        paths = [
            *rebased.conflicts,
            *(path for path in moved if base.file(path) != context.trunk.head.tree.file(path)),
        ]
        diffs = []
        for side in (context.trunk.head.tree, incoming):
            versions = {path: (base.file(path), side.file(path)) for path in paths[:_MOST_FILES]}
            diffs.append(patches(context, {path: two for path, two in versions.items() if two[0] != two[1]}, room))
        landed = self._tasks_behind(paths, change.base)
        marked = (
            marked_lines(context.local(path), context.store.content(rebased.change.files.get(path)))
            for path in paths[:_MOST_FILES]
        )
        return role_setup.templates.render(
            "conflict",
            conflicts={context.local(path): what for path, what in rebased.conflicts.items()},
            marked=excerpt("".join(marked), room),
            author=submission.task.agent,
            task=excerpt(submission.task.spec.brief, room),
            summary=excerpt(submission.summary, room),
            landed=[(task.agent, excerpt(task.spec.brief, room // len(landed))) for task in landed],
            base=change.base[:12],
            trunk_diff=diffs[0],
            incoming_diff=diffs[1],
        )

    def _tasks_behind(self, paths: list[str], base: str) -> list[Task]:
        """The latest tasks that landed in `paths` after `base`. Landings are read only now, so that they stay cheap."""
        trunk, tasks = self._context.trunk, self._context.task_tree.tasks
        for number, event in self._context.journal.numbered(Landed, after=self._read):
            self._read, named = number, _TASK.findall(event.message)
            for path in event.files if named else ():
                self._landed[path].append((event.commit, named[-1]))
        # The base of a branch that is being merged is older than the run.
        since = trunk.position(base) if base in trunk.commits else 0
        found = sorted((trunk.position(commit), key) for path in paths for commit, key in self._landed.get(path, ()))
        keys = dict.fromkeys(key for position, key in found if position > since and key in tasks)
        return [tasks[key] for key in keys][-_MOST_TASKS:]


def marked_lines(path: str, data: bytes) -> str:
    """A file's conflicts with the lines around them, numbered as `grep -n` would. Empty if it has no markers."""
    if b"<<<<<<< trunk" not in data:
        return ""
    lines = data.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
    wanted, start = set[int](), None
    for at, line in enumerate(lines):
        if line == "<<<<<<< trunk":
            start = at
        elif line == ">>>>>>> incoming" and start is not None:
            wanted.update(range(max(0, start - _CONTEXT_LINES), min(len(lines), at + 1 + _CONTEXT_LINES)))
            start = None
    heading = f"== {one_line(path, 1000)}\n"
    return "".join(f"{'' if at - 1 in wanted else heading}{at + 1}:{lines[at]}\n" for at in sorted(wanted))
