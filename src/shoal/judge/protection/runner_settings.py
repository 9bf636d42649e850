"""The files, and parts of files, that tell a test runner what to run and how."""

import json
import posixpath
import re
from collections.abc import Collection, MutableMapping
from contextlib import suppress
from typing import Any

import tomlkit
from pathspec import GitIgnoreSpec
from tomlkit.exceptions import TOMLKitError

_WHOLE_FILES = GitIgnoreSpec.from_lines(
    (
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
        *("jest.config.*", "vitest.config.*", ".mocharc*", ".npmrc", "nextest.toml"),
        # Python loads these before the runner, or in its place.
        *("sitecustomize.py", "usercustomize.py", "entry_points.txt"),
        *(
            f"/{top}{name}"
            for top in ("", "src/")
            for name in ("pytest.py", "pytest/", "_pytest/", "unittest.py", "unittest/")
        ),
    )
)
_KEYS = {
    "pyproject.toml": ("tool/pytest", "project/entry-points/pytest11"),
    "Cargo.toml": ("test", "package/autotests", "lib/test", "lib/doctest", "lib/harness", "profile/test"),
    "package.json": ("jest", "mocha", "ava"),
}
_UNREADABLE = (ValueError, AttributeError, TypeError, RecursionError, TOMLKitError)


def is_settings_file(path: str, old: bytes, new: bytes) -> bool:
    """Whether all of the file counts. `path` starts at the folder in which the check runs."""
    if posixpath.basename(path) == "setup.cfg":
        return b"pytest" in old + new
    if "/.cargo/config" in f"/{path}":
        return re.search(rb"runner|rustdoc|wrapper", old + new) is not None
    if posixpath.basename(path).startswith("vite.config."):
        return re.search(rb"\btest\s*:", old + new) is not None
    return _WHOLE_FILES.match_file(path)


def holds_settings(path: str) -> bool:
    """Whether a part of the file counts."""
    return posixpath.basename(path) in _KEYS


def with_settings_of(path: str, data: bytes, other: bytes) -> bytes:
    """`data`, with the runner's settings as another version of the file has them."""
    return _with_keys(path, data, other, [key.split("/") for key in _KEYS[posixpath.basename(path)]])


def with_scripts_of(data: bytes, other: bytes, scripts: Collection[str]) -> bytes:
    """A package.json, with these scripts as another version of it has them."""
    return _with_keys("package.json", data, other, [["scripts", name] for name in sorted(scripts)])


def _with_keys(path: str, data: bytes, other: bytes, keys: list[list[str]]) -> bytes:
    codec: Any = json if path.endswith(".json") else tomlkit
    with suppress(*_UNREADABLE):
        result = codec.loads(data.decode("utf-8-sig"))
        wanted = codec.loads(other.decode("utf-8-sig")) if other else {}
        differing = [key for key in keys if _value(result, key) != _value(wanted, key)]
        for key in differing:
            table: MutableMapping[str, Any] = result
            for name in key[:-1]:
                table.setdefault(name, {})
                table = table[name]
            if (value := _value(wanted, key)) is None:
                del table[key[-1]]
            else:
                table[key[-1]] = value
        return codec.dumps(result).encode() if differing else data
    return other or data


def _value(table: Any, key: list[str]) -> Any:
    for name in key:
        table = table.get(name) if table is not None else None
    return table
