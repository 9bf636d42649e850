"""Edits that take a tree's tests back to those of the starting commit, so that they can be judged alone."""

import json
import posixpath
import re
import tomllib
from contextlib import suppress
from typing import Any

from pathspec import GitIgnoreSpec

from shoal.core.work import Entry, Files
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.judge.protection import Protection

_RUNNER_SETTINGS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
    *("jest.config.*", "vitest.config.*", ".mocharc*", ".npmrc"),
    # Python loads these before the runner, or in its place.
    *("sitecustomize.py", "usercustomize.py", "entry_points.txt"),
    *(
        f"/{top}{name}"
        for top in ("", "src/")
        for name in ("pytest.py", "pytest/", "_pytest/", "unittest.py", "unittest/")
    ),
)
_LOADED_BY_TESTS = (".py", ".js", ".cjs", ".mjs", ".ts", ".go")


class Originals:
    def __init__(self, protection: Protection, store: Store) -> None:
        self._protection = protection
        self._start = protection.start
        self._store = store
        self._settings = GitIgnoreSpec.from_lines(_RUNNER_SETTINGS)

    def settings(self, tree: Tree) -> Files:
        """Restores the runner's settings, and drops the new tests, which may need others. Empty if none changed."""
        changed = self._start.diff(tree)
        restored: Files = {}
        for path, entry in changed.items():
            original = self._original_setting(path, entry)
            if original != entry and not (original and tree.blocks(path)):
                restored[path] = original
        if not restored:
            return {}
        return restored | dict.fromkeys(filter(self._protection.is_test_file, self._added(changed)))

    def test_code(self, tree: Tree) -> Files:
        """Drops the code that was added among the tests, where it could patch or shadow what they import."""
        return dict.fromkeys(
            path
            for path in self._added(self._start.diff(tree))
            if path.endswith(_LOADED_BY_TESTS) and self._protection.is_among_tests(path) and not self._is_setting(path)
        )

    def _added(self, changed: Files) -> list[str]:
        return [path for path, entry in changed.items() if entry and not self._start.file(path)]

    def _is_setting(self, path: str) -> bool:
        return self._settings.match_file(self._protection.local(path))

    def _original_setting(self, path: str, entry: Entry | None) -> Entry | None:
        old, name, read = self._start.file(path), posixpath.basename(path), self._store.content
        if self._is_setting(path):
            return old
        if name == "pyproject.toml" and _pytest_tables(read(old)) != _pytest_tables(read(entry)):
            return old
        if name == "setup.cfg" and b"pytest" in read(old) + read(entry):
            return old
        if "/.cargo/config" in f"/{path}" and re.search(rb"runner|rustdoc|wrapper", read(old) + read(entry)):
            return old
        if name == "package.json" and old and entry:
            with suppress(ValueError, AttributeError, TypeError, RecursionError):
                before, after = json.loads(read(old)), json.loads(read(entry))
                tests = {key: value for key, value in before.get("scripts", {}).items() if "test" in key}
                wanted = after | {key: before.get(key, {}) for key in ("jest", "mocha") if key in before | after}
                if tests:
                    wanted["scripts"] = after.get("scripts", {}) | tests
                if wanted != after:
                    return Entry(entry.mode, self._store.save(json.dumps(wanted).encode()))
        return entry


def _pytest_tables(pyproject: bytes) -> Any:
    try:
        tables = tomllib.loads(pyproject.decode())
        return tables.get("tool", {}).get("pytest"), tables.get("project", {}).get("entry-points", {}).get("pytest11")
    except (ValueError, AttributeError, RecursionError):
        return pyproject
