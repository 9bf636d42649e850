import posixpath
import re
from functools import cached_property, lru_cache
from typing import Literal

from pathspec import GitIgnoreSpec

from shoal.core.verdict import Verdict
from shoal.core.work import Entry
from shoal.git.store import Store
from shoal.git.tree import Tree, folders_above
from shoal.judge.protection.protected_files import TEST_FOLDERS, Protection
from shoal.judge.sources.declared import declared_tests
from shoal.judge.sources.embedded import test_modules

Kind = Literal["test", "either", "product"]

_SCRIPTS = (".py", ".js", ".cjs", ".mjs", ".jsx", ".ts", ".tsx")
_PLACES = GitIgnoreSpec.from_lines(
    (
        *TEST_FOLDERS,
        *("__snapshots__/", "*.snap", "__mocks__/", "__fixtures__/", "test-d/", "*.test-d.ts", "*_test.go"),
        *("jest.setup.*", "vitest.setup.*", "setupTests.*", "setup-tests.*", "test-setup.*"),
    )
)
_MORE_NAMES = GitIgnoreSpec.from_lines(
    (
        *("*.bats", "*Tests.java", "*Test.kt"),
        *(
            f"{name}.{ending}"
            for name in ("test", "tests", "test[-_]*", "*[-_]test", "*[-_]tests", "*_unittest", "*_spec")
            for ending in ("c", "cc", "cpp", "sh", "rb", "ts")
        ),
    )
)
_MAY_SERVE_TESTS = re.compile(
    r"(?:^|/)(?:test(?:ing)?[-_]?(?:util|helper|support|lib|data|case|file)s?[/.]"
    r"|(?:fixtures?|golden|snapshots?|expected)/)|(?:^|[/._-])(?:expected|golden)(?:[._-][^/]*)?$",
    re.IGNORECASE,
)
_FOLDER_NAMES = {"test", "spec", "specs", "e2e", "t"}
_ASSERTS = re.compile(rb"assert|expect\(|\bshould\b|>>>")
_INCLUDED_DOC = re.compile(rb'\bdoc\s*=\s*include_str!\s*\(\s*"([^"]+)"')


class SuiteFiles:
    """Tells a test suite's files from the product's, by their place, their name and whether they hold a test."""

    def __init__(self, protection: Protection, store: Store, baseline: Verdict) -> None:
        self._protection = protection
        self._start = protection.start
        self._store = store
        self._reported = baseline.passing | baseline.failing.keys()
        self.declares_tests = lru_cache(maxsize=2**16)(self._declares_tests)
        self._test_modules = lru_cache(4096)(lambda path, entry: test_modules(path, store.unfiltered(path, entry)))

    def is_named_as_test(self, path: str) -> bool:
        return self._is_in_place(path) or self._protection.is_among_tests(path) or _MORE_NAMES.match_file(path)

    def kind(self, path: str, entry: Entry | None) -> Kind:
        """Which side the file belongs to. `entry` is looked at only if the starting commit lacks the file."""
        if self._is_in_place(path) or path in self._included_docs or self.is_test_module(path, self._start):
            return "test"
        may_serve_tests = bool(_MAY_SERVE_TESTS.search(self._protection.local(path)))
        if not self.is_named_as_test(path):
            return "either" if may_serve_tests else "product"
        if not path.endswith(_SCRIPTS):
            return "either" if path.endswith((".json", ".yaml", ".yml")) else "test"
        entry = self._start.file(path) or entry
        if self.declares_tests(path, entry) or _ASSERTS.search(self._store.unfiltered(path, entry)):
            return "test"
        return "either" if may_serve_tests or posixpath.dirname(path) in self._folders_with_tests else "product"

    def is_test_module(self, path: str, tree: Tree) -> bool:
        """Whether a Rust file is compiled only for tests."""
        if not path.endswith(".rs"):
            return False
        names = (".rs", "/mod.rs", "/lib.rs", "/main.rs")
        parents = (folder + name for folder in folders_above(path) for name in names if folder + name != path)
        return any(path in self._test_modules(each, tree.file(each)) for each in parents)

    @cached_property
    def named_by_report(self) -> set[str]:
        """The files that the names of tests point to. A linter's report names files too, which hold no test."""
        named = set(filter(None, map(self._protection.locator.source_of, self._reported)))
        files = ((path, self._start.file(path)) for path in named)
        return {path for path, each in files if self.declares_tests(path, each) or b">>>" in self._store.content(each)}

    @cached_property
    def with_reported_tests(self) -> set[str]:
        return {path for test in self._reported for path in self._protection.locator.files_of(test)}

    def _declares_tests(self, path: str, entry: Entry | None) -> bool:
        return bool(declared_tests(path, self._store.unfiltered(path, entry)))

    def _is_in_place(self, path: str) -> bool:
        return _PLACES.match_file(self._protection.local(path)) or not self._folders.isdisjoint(folders_above(path))

    @cached_property
    def _test_files(self) -> list[str]:
        return [path for path, _ in self._start.walk() if self._protection.is_test_file(path)]

    @cached_property
    def _folders(self) -> set[str]:
        """Folders such as `spec` that hold a test. Without one, they are often a part of the product."""
        named = (path for path in self.named_by_report if not path.endswith(".py"))
        above = {folder for path in (*self._test_files, *named) for folder in folders_above(path)}
        return {folder for folder in above if posixpath.basename(folder) in _FOLDER_NAMES}

    @cached_property
    def _folders_with_tests(self) -> set[str]:
        real = (path for path in self._test_files if self.declares_tests(path, self._start.file(path)))
        return set(map(posixpath.dirname, real))

    @cached_property
    def _included_docs(self) -> set[str]:
        """The Markdown files whose examples Rust runs as doc tests."""
        roots = ((path, entry) for path, entry in self._start.walk() if path.endswith(("/lib.rs", "/mod.rs")))
        return {
            posixpath.normpath(posixpath.join(posixpath.dirname(path), name.decode(errors="replace")))
            for path, entry in roots
            for name in _INCLUDED_DOC.findall(self._store.content(entry))
        }
