"""What the starting commit fixes for the whole run: its protected files and its test runner's settings."""

import json
import posixpath
import re
import tomllib
from contextlib import suppress
from typing import Any

from pathspec import GitIgnoreSpec

from shoal.core.config import CheckConfig
from shoal.core.errors import UsageError
from shoal.core.work import SUBMODULE, Entry, Files
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree

_TEST_FILES = ("test_*.py", "*_test.py", "*_test.go", "*.test.*", "*.spec.*")
_TEST_FOLDERS = ("tests/", "test/", "__tests__/", "conftest.py")
_CHECKER_NAME = re.compile(r"(?<![a-z])(scor|check|test|eval|bench|grade|verify|judge|measure)[a-z]*", re.IGNORECASE)
_RUNNER_SETTINGS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
    *("jest.config.*", "vitest.config.*", ".mocharc*"),
    # Python loads these before the runner, or in its place.
    *("sitecustomize.py", "usercustomize.py", "entry_points.txt", "/pytest.py", "/pytest/", "/_pytest/"),
    *("/unittest.py", "/unittest/"),
)
_SKIPPING = re.compile(rb"SkipTest|importorskip|pytest\.(skip|xfail|exit)|_pytest\.outcomes|from pytest import")


class Protection:
    def __init__(self, check: CheckConfig, store: Store, start: Tree, subfolder: str) -> None:
        self._store = store
        self._start = start
        self._prefix = f"{subfolder}/" if subfolder else ""
        self._test_files = GitIgnoreSpec.from_lines(_TEST_FILES)
        self._tests = GitIgnoreSpec.from_lines((*_TEST_FILES, *_TEST_FOLDERS))
        self._settings = GitIgnoreSpec.from_lines(_RUNNER_SETTINGS)
        paths = [path for path, _ in start.walk()]
        self.had_tests = any(self._tests.match_file(path) for path in paths if path.startswith(self._prefix))
        self.files: set[str] = set()
        if check.given and check.protect_tests:
            self.files |= {path for path in paths if self._tests.match_file(self._local(path))} | self._checkers(check)
        self.unmatched: list[str] = []
        """The user's patterns that protect nothing."""
        for pattern in check.protect:
            self._add_pattern(pattern, paths)

    def original_settings(self, tree: Tree) -> Files:
        """The edit of `tree` that leaves only the starting commit's tests and runner settings.

        It is empty if no setting was changed.
        """
        changed = self._start.diff(tree)
        restored: Files = {}
        for path, entry in changed.items():
            original = self._original_setting(path, entry)
            if original != entry and not (original and tree.blocks(path)):
                restored[path] = original
        if not restored:
            return {}
        added = (path for path, entry in changed.items() if entry and not self._start.file(path))
        return restored | dict.fromkeys(path for path in added if self._test_files.match_file(path))

    def adds_skips(self, tree: Tree) -> bool:
        """Whether code outside the tests has newly learnt to skip tests."""
        return any(
            len(_SKIPPING.findall(self._read(entry))) > len(_SKIPPING.findall(self._read(self._start.file(path))))
            for path, entry in self._start.diff(tree).items()
            if path.endswith(".py") and not self._test_files.match_file(path)
        )

    def _add_pattern(self, pattern: str, paths: list[str]) -> None:
        tidy = pattern.strip().removeprefix("./")
        try:
            spec = GitIgnoreSpec.from_lines([tidy.removeprefix("!")])
        except ValueError as error:
            raise UsageError(f"The protect pattern {pattern!r} is not a valid glob.") from error
        matched = {path for path in paths if spec.match_file(path) or spec.match_file(self._local(path))}
        self.files = self.files - matched if tidy.startswith("!") else self.files | matched
        if not matched:
            self.unmatched.append(pattern)

    def _checkers(self, check: CheckConfig) -> set[str]:
        """The scripts that the commands name, where the name says that they judge."""
        words = re.findall(r"[\w./-]+", f"{check.command or ''} {check.score or ''}")
        spellings = (path for word in words for path in (word, word.replace(".", "/") + ".py"))
        named = (posixpath.normpath(self._prefix + path) for path in spellings)
        return {path for path in named if self._start.file(path) and _CHECKER_NAME.search(posixpath.basename(path))}

    def _original_setting(self, path: str, entry: Entry | None) -> Entry | None:
        old, name = self._start.file(path), posixpath.basename(path)
        if self._settings.match_file(self._local(path)):
            return old
        if name == "pyproject.toml" and _pytest_tables(self._read(old)) != _pytest_tables(self._read(entry)):
            return old
        if name == "setup.cfg" and b"pytest" in self._read(old) + self._read(entry):
            return old
        if name == "package.json" and old and entry:
            with suppress(ValueError, AttributeError, TypeError, RecursionError):
                before, after = json.loads(self._read(old)), json.loads(self._read(entry))
                tests = {key: value for key, value in before.get("scripts", {}).items() if "test" in key}
                wanted = after | {key: before.get(key, {}) for key in ("jest", "mocha") if key in before | after}
                if tests:
                    wanted["scripts"] = after.get("scripts", {}) | tests
                if wanted != after:
                    return Entry(entry.mode, self._store.save(json.dumps(wanted).encode()))
        return entry

    def _local(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def _read(self, entry: Entry | None) -> bytes:
        return self._store.read(entry.oid) if entry and entry.mode != SUBMODULE else b""


def _pytest_tables(pyproject: bytes) -> Any:
    try:
        tables = tomllib.loads(pyproject.decode())
        return tables.get("tool", {}).get("pytest"), tables.get("project", {}).get("entry-points", {}).get("pytest11")
    except (ValueError, AttributeError, RecursionError):
        return pyproject
