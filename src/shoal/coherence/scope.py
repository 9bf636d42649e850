"""Which files a task may change."""

from collections.abc import Callable, Iterable

from pathspec import GitIgnoreSpec

from shoal.coherence.commons import Commons
from shoal.coherence.mechanism import Mechanism, Submission
from shoal.core.text import listed
from shoal.core.work import Task


class Scope(Mechanism):
    def __init__(self, commons: Commons, origins: Callable[[str], Iterable[str]]) -> None:
        """`origins` gives the files that a file was split from. Whoever may change those may change it."""
        super().__init__(commons)
        self._origins = origins

    def objection(self, submission: Submission) -> str:
        commons, task, files = self._commons, submission.task, submission.change.files
        restore = f"Restore or delete them; `git checkout {submission.change.base[:12]} -- FILE` restores one."
        if commons.kits[task.spec.role].role.lands_only_docs:
            code = [commons.local(path) for path in files if not commons.is_doc(path)]
            allowed = f"A {task.spec.role} lands only Markdown files in {commons.config.decisions.folder}/"
            return f"{allowed}, and these are not: {listed(code, 20)}. {restore}" if code else ""
        # A merger has to follow the author's edits wherever the trunk has moved that code.
        if submission.licensed or submission.by_merger:
            return ""
        for scope in self._scopes(task):
            patterns = GitIgnoreSpec.from_lines(scope)
            if outside := [commons.local(path) for path in files if not self._is_within(patterns, path)]:
                licence = " If one must change, use land_breaking_change." if commons.config.breakage.enabled else ""
                return f"Your task covers {listed(scope, 20)}, and not {listed(outside, 20)}. {restore}{licence}"
        return ""

    def briefing(self, task: Task) -> str:
        scopes = self._scopes(task)
        return self._commons.prompt("scope", scopes=scopes) if scopes else ""

    def _scopes(self, task: Task) -> list[tuple[str, ...]]:
        lineage = () if task.is_engines else self._commons.board.lineage(task)
        return [each.spec.scope for each in lineage if each.spec.scope]

    def _is_within(self, patterns: GitIgnoreSpec, path: str) -> bool:
        names = map(self._commons.local, (path, *self._origins(path)))
        return self._commons.is_in_guide(path) or any(map(patterns.match_file, names))
