"""The requirements that differ between two trees."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from shoal.core.proof import Untested
from shoal.core.work import SUBMODULE, SYMLINK
from shoal.git.tree import Tree
from shoal.project.dependencies.requirements import Required, ecosystem_of, required_by

Read = Callable[[str], bytes]
"""Gives a blob by its id."""

_FIXTURES = re.compile(r"(^|/)(_*fixtures?_*|testdata|test[-_]data|node_modules|__snapshots__)/")
_AMONG_TESTS = re.compile(r"(^|/)(tests?|__tests__|specs?)/(?!requirements[^/]*$|requirements/[^/]*$)")


def content(tree: Tree, path: str, read: Read) -> bytes:
    entry = tree.file(path)
    return read(entry.oid) if entry and entry.mode not in (SYMLINK, SUBMODULE) else b""


def is_own_manifest(path: str) -> bool:
    """Whether `path` is a manifest of the project. One among the tests is their data."""
    return bool(ecosystem_of(path)) and not _FIXTURES.search(path) and not _AMONG_TESTS.search(path)


def requirements_in(tree: Tree, path: str, read: Read) -> set[Required]:
    return required_by(path, content(tree, path, read))


def changed_requirements(before: Tree, after: Tree, read: Read) -> list[Untested]:
    found = []
    for path in filter(is_own_manifest, before.diff(after)):
        old, new = requirements_in(before, path, read), requirements_in(after, path, read)
        dropped = {(name, "") for name, _ in old - new if not name or name not in dict(new)}
        changed = (new - old) | dropped
        if changed and posixpath.basename(path) == "package.json":
            own = dict(_own_packages(after, read))
            changed = {(name, wanted) for name, wanted in changed if not _is_own(wanted, own.get(name))}
        elif not before.file(path):  # A new project has to name a build backend, which no check of it needs.
            changed -= {each for each in changed if _only_builds(each[0], content(after, path, read))}
        found += [Untested(path, name, wanted) for name, wanted in sorted(changed)]
    return found


def _own_packages(tree: Tree, read: Read) -> Iterator[tuple[str, str]]:
    for path, _ in tree.walk():
        if posixpath.basename(path) == "package.json" and is_own_manifest(path):
            with suppress(ValueError, LookupError, TypeError):
                table = json.loads(content(tree, path, read))
                yield str(table["name"]), str(table.get("version", ""))


def _is_own(wanted: str, version: str | None) -> bool:
    """Whether it asks for a package of this repository, in the version that the repository has."""
    return version is not None and wanted.removeprefix("workspace:").lstrip("^~=") in (version, "*", "")


def _only_builds(name: str, manifest: bytes) -> bool:
    is_backend = name in ("setuptools", "wheel", "hatchling", "flit-core", "poetry-core", "pdm-backend", "uv-build")
    return is_backend and b"[build-system]" in manifest
