from collections.abc import Callable, Collection
from pathlib import Path

from shoal.core.work import EXECUTABLE, FILE
from shoal.git.attributes import Lookup
from shoal.git.tree import Tree
from shoal.workspace.checkout.forced import IndexWatch, indexed_paths
from shoal.workspace.checkout.ignore import Ignores, lines_of
from shoal.workspace.checkout.overlooked import not_compiled
from shoal.workspace.checkout.scan import LongScanError, Scan

_SMALL_INDEX = 30_000


class UntrackedFiles:
    """A checkout's ignored files: those that are kept all the same, and those that its agent should hear of."""

    def __init__(self, ignores: Ignores, clutter: Ignores) -> None:
        """`ignores` has the rules from outside the tree. `clutter` has those of them that come from Shoal."""
        self._ignores, self._clutter = ignores, clutter
        self.index = IndexWatch()
        self.written: set[str] = set()
        """The paths written by the `write` and `edit` tools."""
        self.overlooked: set[str] = set()
        """Ignored files that look like the agent's work."""
        self._kept: set[str] = set()
        self._by_tools: set[str] = set()

    def keep_if_ignored(self, files: Collection[str], entry_of: Lookup, read: Callable[[str], bytes]) -> None:
        """Keep the ignored ones among `files`: one that comes with a change was once added by force."""
        for path in files:
            ignores, prefix = self._ignores, ""
            for name in path.split("/"):
                if (own := entry_of(f"{prefix}.gitignore")) and own.mode in (FILE, EXECUTABLE):
                    ignores = ignores.within(prefix, lines_of(read(own.oid)))
                prefix += f"{name}/"
                if ignores.cover(path if len(prefix) > len(path) else prefix):
                    self._kept.add(path)
                    break

    def kept(self, root: Path, base: Tree, hurried: bool) -> tuple[set[str], IndexWatch]:
        """The paths that count even if they are ignored, after whatever the agent did to its index."""
        if not (found := self.index.read_if_changed(root)):
            return self._kept, self.index
        if hurried and len(found[1]) > _SMALL_INDEX:
            raise LongScanError
        now = IndexWatch(found[0], frozenset(path for path in indexed_paths(found[1]) if not base.file(path)))
        before = self.index.untracked
        return (self._kept - (before - now.untracked)) | (now.untracked - before), now

    def learn(self, scan: Scan, index: IndexWatch, is_whole: bool) -> None:
        self.index = index
        self._kept = scan.forced if is_whole else {*scan.kept}
        new = scan.ignored - self.overlooked - self._by_tools - self.written
        by_hand = {path for path in new if not self._clutter.cover(path)}
        self._by_tools |= new - (by_hand and not_compiled(by_hand, (path for path, _ in scan.base.walk())))
        found = scan.ignored - (self._by_tools - self.written) - scan.forced
        self.overlooked = found if is_whole else self.overlooked | found

    def disown(self, but: Collection[str]) -> None:
        """Count no ignored file as the agent's work, `but` for these."""
        self._by_tools |= self.overlooked.difference(but)
        self.overlooked.intersection_update(but)
