import re
from collections.abc import Callable, Iterable

from pathspec import GitIgnoreSpec

from shoal.core.text import listed
from shoal.core.work import Task
from shoal.mechanisms.base import Mechanism, MergedSubmission, Submission
from shoal.mechanisms.megafiles.mechanism import Megafiles


class Scope(Mechanism):
    """Refuses changes to files that a task may not change."""

    order = 10

    def check_static(self, submission: Submission) -> str:
        context, task, head = self._context, submission.task, self._context.trunk.head.tree
        paths = [path for path, entry in submission.change.files.items() if entry != head.file(path)]
        restore = f"Restore or delete them; `git checkout {submission.change.base[:12]} -- FILE` restores one."
        if context.role_setups[task.spec.role].role.lands_only_docs:
            return (objection := self._code_from(task, paths)) and f"{objection} {restore}"
        # A merger has to follow the author's edits wherever the trunk has moved that code.
        if submission.licensed or submission.by_merger:
            return ""
        for scope in self._scopes(task):
            covers = _matcher(scope)
            if outside := [context.local(path) for path in paths if not self._is_within(covers, path)]:
                licence = " If one must change, use land_breaking_change." if context.config.breakage.enabled else ""
                return f"Your task covers {listed(scope, 20)}, and not {listed(outside, 20)}. {restore}{licence}"
        return ""

    def check_merged(self, merged: MergedSubmission) -> str:
        """An edit follows a rename, which may have made code of a doc."""
        task = merged.submission.task
        is_limited = self._context.role_setups[task.spec.role].role.lands_only_docs
        return self._code_from(task, merged.draft.files) if is_limited else ""

    def briefing(self, task: Task) -> str:
        scopes = self._scopes(task)
        return self._context.prompt("scope", scopes=scopes) if scopes else ""

    def _scopes(self, task: Task) -> list[tuple[str, ...]]:
        lineage = () if task.is_system_task else self._context.task_tree.lineage(task)
        return [each.spec.scope for each in lineage if each.spec.scope]

    def _code_from(self, task: Task, paths: Iterable[str]) -> str:
        context = self._context
        code = [context.local(path) for path in paths if not context.is_doc(path)]
        allowed = f"A {task.spec.role} lands only Markdown files in {context.config.decisions.folder}/"
        return f"{allowed}, and these are not: {listed(code, 20)}." if code else ""

    def _is_within(self, covers: Callable[[str], bool], path: str) -> bool:
        """Whoever may change a file may change the files that it was split into."""
        origins = self._context.mechanisms[Megafiles].splits.origins(path)
        names = map(self._context.local, (path, *origins))
        return self._context.is_in_guide(path) or any(map(covers, names))


def _matcher(scope: Iterable[str]) -> Callable[[str], bool]:
    """Each entry is a path as it stands, such as `app/[id]/page.tsx`, and also a pattern if it is a valid one."""
    entries = [re.sub(r"^\./", "/", entry.strip()) for entry in scope]
    paths = tuple(f"{entry.strip('/')}/" for entry in entries)
    patterns = GitIgnoreSpec.from_lines(
        "*" if entry in (".", "/") else entry for entry in entries if _is_pattern(entry)
    )
    return lambda path: f"{path}/".startswith(paths) or patterns.match_file(path)


def _is_pattern(entry: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([entry])
    except (ValueError, re.error):
        return False
    return True
