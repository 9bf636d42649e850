"""Edits that put a tree's code under the starting commit's tests, runner settings and checker, or the reverse."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pathspec import GitIgnoreSpec

from shoal.core.config import CheckConfig
from shoal.core.verdict import Verdict
from shoal.core.work import EXECUTABLE, FILE, Entry, Files
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.judge import runner_settings
from shoal.judge.checkers.finder import Checkers, Finder
from shoal.judge.checkers.source_lists import SourceLists, Sources
from shoal.judge.protection import Protection
from shoal.judge.sources.declared import declared_tests
from shoal.judge.sources.embedded import has_embedded_tests, test_modules, with_tests_of

_MORE_TESTS = GitIgnoreSpec.from_lines(
    (
        *("__snapshots__/", "*.snap", "__mocks__/", "test-d/", "*.test-d.ts", "*.bats", "*Tests.java", "*Test.kt"),
        *(
            f"{name}.{ending}"
            for name in ("test", "tests", "test[-_]*", "*[-_]test", "*[-_]tests", "*_unittest", "*_spec")
            for ending in ("c", "cc", "cpp", "sh", "rb", "ts")
        ),
    )
)
_TEST_FOLDER_NAMES = {"test", "spec", "specs", "e2e", "t"}
_CODE = (".py", ".js", ".cjs", ".mjs", ".jsx", ".ts", ".tsx", ".go", ".rs", ".java", ".c", ".cc", ".cpp", ".h", ".rb")
_BUILD_FILES = ("Makefile", "makefile", "CMakeLists.txt", ".mk", ".cmake", ".sh", "meson.build")
_MOST_SCRIPT_BYTES = 2**20


@dataclass(frozen=True)
class Restoration:
    """The edits that take a tree back to how the starting commit was judged."""

    tests: Files
    """For the tests and the runner's settings."""
    whole: Files
    """For those and the checker."""
    is_doubtful: bool
    """Whether `whole` may also take back a part of the product."""
    only_drops_tests: bool
    """Whether all that was there at the start is as it was."""


class Originals:
    """Knows which files of a tree belong to the tests, and what they were at the start."""

    def __init__(self, check: CheckConfig, protection: Protection, store: Store, baseline: Verdict) -> None:
        self._check = check
        self._protection = protection
        self._start = protection.start
        self._store = store
        self._baseline = baseline
        self._had_tests = protection.had_tests or bool(baseline.tests_total)
        self._with_tests_of = lru_cache(maxsize=4096)(self._transplant)

    @cached_property
    def checkers(self) -> Checkers:
        def read(path: str) -> str:
            return self._at_start(path)[:_MOST_SCRIPT_BYTES].decode(errors="replace")

        paths = {path for path, entry in self._start.walk() if entry.mode in (FILE, EXECUTABLE)}
        return Finder(paths, read).find(self._check.command or "", self._protection.subfolder)

    def is_test(self, path: str) -> bool:
        """Whether the whole file belongs to the tests, by its name or its place."""
        if self._protection.is_among_tests(path) or _MORE_TESTS.match_file(path):
            return True
        return any(folder in self._test_folders for folder in _folders_above(path))

    def restoration(self, tree: Tree) -> Restoration:
        changed = {path: entry for path, entry in self._start.diff(tree).items() if not self._protection.is_free(path)}
        tests = {path: self._original(path, entry, changed) for path, entry in changed.items()}
        whole = tests | (dict(self._checker(changed, tests)) if self._check.protect_tests else {})
        if self._check.protect_tests:
            tests |= {path: entry for path, entry in whole.items() if self.is_test(path)}
        tests, whole = (_as_edit(tree, each) for each in (tests, whole))
        only_drops = all(not entry and not self._is_setting(path, changed[path]) for path, entry in whole.items())
        return Restoration(tests, whole, not self.checkers.doubtful.isdisjoint(whole), only_drops)

    def apart_from_test_code(self, tree: Tree, restored: Files) -> Files:
        """`restored`, less the tests' code, which coverage and linters need as the tree has it."""
        return {
            path: entry
            for path, entry in restored.items()
            if self._is_setting(path, tree.file(path))
            or path in self.checkers.files
            or (entry and not path.endswith(_CODE))
        }

    def new_tests_on_the_start(self, tree: Tree) -> Tree:
        files: Files = {}
        for path, entry in self._start.diff(tree).items():
            old = self._start.file(path)
            if self.is_test(path) or self._is_setting(path, entry) or self._is_test_module(path, tree):
                files[path] = entry
            elif old and entry:
                files[path] = self._with_tests_of(path, old, entry)
        return self._start.edit(_as_edit(self._start, files))

    def _original(self, path: str, entry: Entry | None, changed: Files) -> Entry | None:
        old = self._start.file(path)
        if self._is_setting(path, entry):
            return old if self._had_tests else entry
        if entry and runner_settings.holds_settings(path):
            return self._edited(path, entry, lambda data: self._with_old_settings(path, data))
        if not self._check.protect_tests:
            return entry
        if self.is_test(path) or self._is_test_module(path, self._start):
            return old or (None if self._is_dropped(path) else entry)
        if not entry:
            return old if path in self._named_by_tests and not self._holds_code(path) else None
        if not old and path.endswith(".rs"):
            old = self._moved_from(path, entry, changed)
        return self._with_tests_of(path, entry, old) if old else entry

    def _with_old_settings(self, path: str, data: bytes) -> bytes:
        old = self._at_start(path)
        return runner_settings.with_settings_of(path, data, old) if self._had_tests else data

    def _is_dropped(self, path: str) -> bool:
        """Added code could patch or shadow what the old tests import. Added data may be what a failing one lacks."""
        if not self._had_tests or path in self.checkers.named or (path.endswith(".rs") and "/src/" in f"/{path}"):
            return False
        return path.endswith(_CODE) or self._baseline.check_passed

    def _checker(self, changed: Files, tests: Files) -> Iterator[tuple[str, Entry | None]]:
        added = [path for path, entry in changed.items() if entry and not self._start.file(path)]
        sources = Sources(
            added=[path for path in added if tests[path]],
            removed=[path for path in changed if not tests[path] and self._start.file(path)],
            added_tests=[path for path in added if not tests[path]],
            is_test=self.is_test,
        )
        lists, read = SourceLists(sources), self._store.unfiltered
        for path, entry in changed.items():
            old = self._start.file(path)
            if not old:
                # Make would read this one in place of the original.
                if path.endswith(("GNUmakefile", "makefile")) and f"{_folder(path)}Makefile" in self.checkers.files:
                    yield path, None
            elif path in self.checkers.package_scripts and (now := tests[path]):
                scripts = self.checkers.package_scripts[path]
                data = runner_settings.with_scripts_of(read(path, now), read(path, old), scripts)
                yield path, now if data == read(path, now) else Entry(now.mode, self._store.save_filtered(path, data))
            elif path in self.checkers.files or (self.is_test(path) and path.endswith(_BUILD_FILES)):
                data = then = read(path, old)
                if path.endswith(_BUILD_FILES):
                    data = lists.carried_over(path, then, read(path, entry))
                yield path, old if data == then else Entry(old.mode, self._store.save_filtered(path, data))

    def _transplant(self, path: str, code: Entry, tests: Entry) -> Entry:
        """`code`, with the tests that another version of the file holds."""
        is_named = path in self._named_by_tests
        if is_named and not self._holds_code(path):
            return tests
        if path.endswith(".py") and not is_named and not self._may_run_doctests:
            return code
        other = self._store.unfiltered(path, tests)
        return self._edited(path, code, lambda data: with_tests_of(path, data, other, functions=is_named))

    def _holds_code(self, path: str) -> bool:
        """Whether a file that a test's name points to may be a part of the product too."""
        return path.endswith(".py") or has_embedded_tests(path, self._at_start(path))

    def _moved_from(self, path: str, entry: Entry, changed: Files) -> Entry | None:
        """The removed Rust file that had the most tests of the same names."""

        def names(each: Entry) -> set[str]:
            return {test.name for test in declared_tests(path, self._store.unfiltered(path, each))}

        filter_of = self._store.conversion.filter_of

        gone = [
            old
            for other, now in changed.items()
            if not now
            and other.endswith(".rs")
            and filter_of(other) == filter_of(path)
            and (old := self._start.file(other))
        ]
        own = names(entry) if gone else set()
        best = max(gone, key=lambda old: len(names(old) & own), default=None)
        return best if best and names(best) & own else None

    def _is_test_module(self, path: str, tree: Tree) -> bool:
        """Whether a Rust file is compiled only for tests."""
        if not path.endswith(".rs"):
            return False
        names = (".rs", "/mod.rs", "/lib.rs", "/main.rs")
        parents = (folder + name for folder in _folders_above(path) for name in names if folder + name != path)
        return any(path in test_modules(each, self._store.unfiltered(each, tree.file(each))) for each in parents)

    def _is_setting(self, path: str, entry: Entry | None) -> bool:
        old, new = self._at_start(path), self._store.unfiltered(path, entry)
        return runner_settings.is_settings_file(self._protection.local(path), old, new)

    def _at_start(self, path: str) -> bytes:
        return self._store.unfiltered(path, self._start.file(path))

    def _edited(self, path: str, entry: Entry, edit: Callable[[bytes], bytes]) -> Entry:
        if entry.mode not in (FILE, EXECUTABLE):
            return entry
        data = self._store.unfiltered(path, entry)
        return entry if (edited := edit(data)) == data else Entry(entry.mode, self._store.save_filtered(path, edited))

    @cached_property
    def _named_by_tests(self) -> set[str]:
        """A report may also name the file that is under test, as a linter's does."""
        tests = self._baseline.passing | self._baseline.failing.keys()
        named = set(filter(None, map(self._protection.locator.source_of, tests)))
        sources = ((path, self._store.content(self._start.file(path))) for path in named)
        return {path for path, source in sources if b">>>" in source or declared_tests(path, source)}

    @cached_property
    def _may_run_doctests(self) -> bool:
        """With results by test, a file whose doc tests run is named by them."""
        return not self._baseline.has_report or bool(self._baseline.unloaded)

    @cached_property
    def _test_folders(self) -> set[str]:
        """A folder of such a name is often a part of the product, unless a test is in it."""
        files = (path for path, _ in self._start.walk() if self._protection.is_test_file(path))
        named = (path for path in self._named_by_tests if not path.endswith(".py"))
        above = {folder for path in (*files, *named) for folder in _folders_above(path)}
        return {folder for folder in above if posixpath.basename(folder) in _TEST_FOLDER_NAMES}


def _as_edit(tree: Tree, files: Files) -> Files:
    """Those that differ from the tree's, and can be put there."""
    return {
        path: entry for path, entry in files.items() if entry != tree.file(path) and not (entry and tree.blocks(path))
    }


def _folders_above(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path


def _folder(path: str) -> str:
    return path[: path.rfind("/") + 1]
