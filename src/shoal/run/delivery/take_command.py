import os
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from shoal.core.folders import git_from_anywhere
from shoal.core.text import listed
from shoal.git.checkout import current_branch, ignored_paths, operation_in_progress, uncommitted_paths
from shoal.git.command import GitError, git, resolve
from shoal.git.tree import EMPTY_TREE
from shoal.journal.events import RunCreated
from shoal.sandbox.mounts.paths import is_folder


class TakeCommand:
    """The command that takes a run's result. Whenever it is run, it fails rather than lose the user's work."""

    def __init__(self, created: RunCreated, branch: str) -> None:
        self._created, self._repo, self._branch = created, Path(created.repo), branch
        self._git = git_from_anywhere(created.repo)
        self.caveats: list[str] = []
        """What stands in the command's way now."""

    def command(self) -> str:
        onto = self._created.incoming.onto if self._created.incoming else ""
        if onto and resolve(self._repo, f"refs/heads/{onto}") and current_branch(self._repo) != onto:
            # Git refuses this unless it is a fast-forward.
            return f"{self._git} fetch . {shlex.quote(f'{self._branch}:{onto}')}"
        try:
            steps = self._steps(only_forward=bool(onto))
        except GitError:  # A checkout that cannot be read now must not cost the user the branch.
            steps = [f"merge {self._branch} --ff-only --no-overwrite-ignore --no-autostash"]
        return " && ".join(f"{self._git} {step}" for step in steps)

    def _steps(self, only_forward: bool) -> list[str]:
        head, guards = resolve(self._repo, "HEAD") or "", self._guards()
        changed = self._differing(self._fork(head), self._branch)
        tracked, untracked = uncommitted_paths(self._repo)
        dirty = {*tracked, *untracked}
        included = self._still_as_included(head, dirty)
        if in_the_way := sorted((dirty - included) & changed):
            self.caveats.append(
                f"The branch changes files that you have not committed, so git will refuse it: {listed(in_the_way)}. "
                "Commit them, or move them away, first."
            )
        # Only a fast-forward heeds --no-overwrite-ignore.
        if ignored := self._ignored(changed - included):
            self.caveats.append(
                f"The branch has files that your checkout ignores: {listed(ignored)}. A merge would overwrite yours "
                "unasked, so the command takes only a fast-forward, and only if none is in the way. "
                "If you have committed since, use shoal merge first."
            )
        # An automatic stash comes back without what was staged.
        flags = " --no-overwrite-ignore" + " --no-autostash" * self._stashes_unasked()
        merge = f"merge {self._branch}{' --ff-only' * bool(only_forward or ignored)}{flags}"
        if not head and not included:  # A merge into a branch with no commits overwrites ignored files too.
            return [f"switch --no-overwrite-ignore -c {shlex.quote(current_branch(self._repo))} {self._branch}"]
        if not included:
            return [*guards, merge]
        # Git would refuse to overwrite the included files, though the first commit holds just those. Staging them
        # from that commit touches no file, and fails if another version is staged or a conflict is open.
        start = self._created.start[:12]
        staging = f"read-tree -mi {head[:12] or EMPTY_TREE} {start}"
        return [*guards, staging, f"merge -q --ff-only {start}{flags}", merge]

    def _guards(self) -> list[str]:
        """A step that fails for as long as the operation lasts. A merge would go ahead in the middle of most."""
        if not (operation := operation_in_progress(self._repo)):
            return []
        self.caveats.append(f"Your checkout is in the middle of {operation}. End that before you take the result.")
        branch = current_branch(self._repo)
        return [f"switch -q --no-overwrite-ignore {shlex.quote(branch)}" if branch else "symbolic-ref HEAD"]

    def _still_as_included(self, head: str, dirty: set[str]) -> set[str]:
        """The files of the run's first commit, unless the user has since moved on from them."""
        created = self._created
        if created.start == created.head or head != created.head:
            return set()
        included = self._differing(head or EMPTY_TREE, created.start)
        staged = self._staged_against(head or EMPTY_TREE) & self._staged_against(created.start)
        edited = self._edited_since(created.start, included)
        is_set_aside = bool(edited - dirty)
        if is_set_aside or included & staged or edited & self._differing(created.start, self._branch):
            return set()
        return included

    def _edited_since(self, commit: str, paths: Collection[str]) -> set[str]:
        """Those of `paths` that are not on disk as they are in `commit`."""
        rows = (row.split("\t", 1) for row in git(self._repo, "ls-tree", "-rz", commit).split("\0") if row)
        before = {path: facts.split()[2] for facts, path in rows if path in paths}
        links = [path for path in paths if os.path.islink(self._repo / path)]
        files = [path for path in paths if os.path.isfile(self._repo / path) and path not in links]
        names = b"".join(_quoted(path) + b"\n" for path in files)
        now = dict(zip(files, git(self._repo, "hash-object", "--stdin-paths", stdin=names).split(), strict=True))
        for path in links:
            now[path] = git(self._repo, "hash-object", "--stdin", stdin=os.fsencode(os.readlink(self._repo / path)))
        return {path for path in paths if now.get(path) != before.get(path)}

    def _ignored(self, paths: set[str]) -> list[str]:
        """The ignored files that `paths` would replace, and those of `paths` that could be such a file by then."""
        new = paths.difference(git(self._repo, "ls-files", "-z").split("\0"))
        covered = set()
        with suppress(GitError):  # It fails if none is ignored.
            names = b"".join(b"./" + os.fsencode(path) + b"\0" for path in new)
            found = git(self._repo, "check-ignore", "--no-index", "-z", "--stdin", stdin=names)
            covered = {path.removeprefix("./") for path in found.split("\0") if path}
        folders = {str(folder) for path in new for folder in Path(path).parents}
        for path in ignored_paths(self._repo) if new else ():
            is_replaced = path in folders and not is_folder(self._repo / path)
            if is_replaced or not new.isdisjoint([path, *map(str, Path(path).parents)]):
                covered.add(path)
        return sorted(covered)

    def _stashes_unasked(self) -> bool:
        return any("autostash" in line.lower() for line in git(self._repo, "config", "--list").split("\n"))

    def _fork(self, head: str) -> str:
        with suppress(GitError):
            return git(self._repo, "merge-base", head, self._branch) if head else EMPTY_TREE
        return EMPTY_TREE

    def _differing(self, old: str, new: str) -> set[str]:
        return _paths(git(self._repo, "diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new, "--"))

    def _staged_against(self, tree: str) -> set[str]:
        return _paths(git(self._repo, "diff-index", "--cached", "-z", "--name-only", "--no-renames", tree, "--"))


def _paths(listing: str) -> set[str]:
    return set(listing.split("\0")) - {""}


def _quoted(path: str) -> bytes:
    """A path quoted as git reads it from a line, whatever bytes it holds."""
    return b'"%b"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
