from collections import Counter, defaultdict

from shoal.core.work import Entry, Files
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.judge.sources.embedded import unit_test_code

_MOST_NAMESAKES = 20


class RustMoves:
    """Follows Rust's unit tests from file to file, between the starting commit and its `changed` files."""

    def __init__(self, store: Store, start: Tree, changed: Files) -> None:
        self._start = start
        self._filter_of = store.conversion.filter_of
        paths = [path for path in changed if path.endswith(".rs")]
        self._then = {path: unit_test_code(path, store.unfiltered(path, start.file(path))) for path in paths}
        self._now = {path: unit_test_code(path, store.unfiltered(path, changed[path])) for path in paths}
        self._all_now = {item for items in self._now.values() for item in items}
        self._removed_with: defaultdict[str, list[str]] = defaultdict(list)
        for path in (path for path in paths if not changed[path]):
            for name, _ in self._then[path]:
                self._removed_with[name].append(path)

    def only_moved(self, path: str) -> bool:
        """Whether some of the file's tests have left it, and all of them and their helpers are as they were."""
        then, now = self._then.get(path, set()), self._now.get(path, set())
        left = then - now
        return bool(left) and now <= then and left <= self._all_now

    def origin(self, path: str) -> Entry | None:
        """For a new file, the removed one that had the most tests of the same names."""
        names = (name for name, _ in self._now.get(path, ()))
        shared = Counter(other for name in names for other in self._removed_with[name][:_MOST_NAMESAKES])
        for other, _ in shared.most_common(1):
            if self._filter_of(other) == self._filter_of(path) and not self.only_moved(other):
                return self._start.file(other)
        return None
