"""A run that merges: it starts where the target is now, and an earlier run's branch comes in as one change."""

from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.text import listed, one_line
from shoal.core.work import INCOMING, MERGER, Change, Handoff, Landing, Task, TaskSpec
from shoal.git.command import git, resolve
from shoal.git.store import Store
from shoal.journal.events import Incoming, RunCreated
from shoal.judge.judge import Judge
from shoal.judge.protection.protected_files import Protection
from shoal.run.landing.rules import LandingRules
from shoal.stored.review.squash import squashed
from shoal.trunk.trunk import Commit, Trunk

KEY = "incoming"
_AUTHOR = "branch"


class MergeRules(LandingRules):
    """The branch may bring anything. A merger may change the protected files of neither side, unless they conflict."""

    def __init__(self, config: Config, store: Store, trunk: Trunk, created: RunCreated, incoming: Incoming) -> None:
        start, tip = trunk.commit(created.start), store.tree(incoming.tip)
        protected = set[str]().union(
            *(Protection(config, store, tree, created.subfolder, compares=True).files for tree in (start.tree, tip))
        )
        super().__init__(store, protected, config.allow_markers)
        self.change = Change(incoming.base, store.tree(incoming.base).diff(tip))
        merged = trunk.rebase(self.change, start)
        self._start, self._tip = start.oid, incoming.tip
        self._as_merged, self._conflicts = store.tree_with(merged.change), merged.conflicts
        self._unprotected = LandingRules(store, (), config.allow_markers)

    def objection(self, change: Change) -> str:
        if change == self.change:
            return ""
        if change.base != self._start:
            return super().objection(change)
        edits = self._as_merged.diff(self._store.tree_with(change))
        if touched := [path for path in edits if path in self._protected and path not in self._conflicts]:
            return (
                f"These files are protected, and must stay as the merge left them: {listed(touched, 20)}. "
                f"The trunk's version is in {self._start[:12]}, and the incoming one in {self._tip[:12]}."
            )
        still_open = {path: each for path, each in change.files.items() if path in self._conflicts or INCOMING in path}
        return self._unprotected.objection(Change(change.base, edits | still_open))


class Merging:
    def __init__(self, config: Config, store: Store, trunk: Trunk, created: RunCreated, incoming: Incoming) -> None:
        self.rules = MergeRules(config, store, trunk, created, incoming)
        self._created, self._incoming, self._repo = created, incoming, Path(created.repo)
        self._store = store
        self._title = f"Merge {incoming.branch} into {incoming.onto}"
        spec = TaskSpec(MERGER, "", agent=_AUTHOR, title=self._title)
        self.task = Task("", spec, 0, handoff=Handoff("", _AUTHOR, ""))
        """Stands for the branch's authors. It is on no board, and no agent works on it."""
        self.reason = f"It comes with the branch {incoming.branch}."
        """For the tests that the branch changes."""
        self.summary = (
            f"The branch {incoming.branch}, whose commits `git log {created.start[:12]}..{incoming.tip[:12]}` shows. "
            f"Its goal was:\n{created.background}"
        )

    def problem(self, landing: Landing) -> str:
        if landing.outcome in ("landed", "empty"):
            return ""
        return f"{self._incoming.branch} was not merged into {self._incoming.onto}: {one_line(landing.detail, 800)}"

    async def breakage(self, judge: Judge, head: Commit) -> str | None:
        """For a branch that never passed: what works on either side and not in `head`. None for any other branch."""
        if not self._incoming.fell_short:
            return None
        start, tip = self._store.tree(self._created.start), self._store.tree(self._incoming.tip)
        return await judge.regression(start, head.tree) or await judge.regression(tip, head.tree)

    def rewritten(self, head: Commit, home: Path, reports: list[Handoff]) -> str:
        """A commit in the user's repository that has the files of `head`, and the history that the user asked for."""
        onto, incoming, tree = self._created.start, self._incoming, head.tree.oid
        if head.oid == onto:
            return onto
        if incoming.squash:
            return squashed(self._repo, home, onto, incoming.tip, tree)
        if incoming.base == onto and git(self._repo, "rev-parse", f"{incoming.tip}^{{tree}}") == tree:
            return incoming.tip
        parents = [incoming.tip] if incoming.base == onto else [onto, incoming.tip]
        said = [f"{each.agent}: {one_line(each.summary, 2000)}" for each in reports if each.commit]
        message = "\n\n".join([self._title, *said, f"Shoal-Run: {self._created.run}"])
        person = {"NAME": "shoal", "EMAIL": "shoal@shoal.invalid", "DATE": f"{int(self._created.time)} +0000"}
        env = {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in person.items()}
        flags = [word for parent in parents for word in ("-p", parent)]
        return git(self._repo, "commit-tree", "--no-gpg-sign", *flags, tree, stdin=message.encode(), env=env)

    def caveats(self) -> list[str]:
        onto = self._incoming.onto
        now = resolve(self._repo, f"refs/heads/{onto}") or resolve(self._repo, onto)
        if now == self._created.start:
            return []
        return [f"{onto} has moved since this merge began. If it no longer fast-forwards, run shoal merge again."]
