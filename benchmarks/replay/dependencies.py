"""Whether a commit changes what has to be installed. The project's own version and its metadata do not count."""

import json
import re
import tomllib
from pathlib import PurePosixPath

from benchmarks.replay.history import Commit, Repository

_KEY = re.compile(r"dependenc|^requires$|^overrides$|^resolutions$|^patch$", re.IGNORECASE)
_LIST = re.compile(
    r"(^|/)((requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]*|Pipfile(\.lock)?|(poetry|pdm|yarn|bun)\.lock"
    r"|pnpm-lock\.yaml|go\.sum|Gemfile(\.lock)?|conanfile\.txt|vcpkg\.json)$"
)


def changes_dependencies(repository: Repository, commit: Commit) -> bool:
    before, after = repository.files(commit.parent), repository.files(commit.id)
    for path in commit.paths:
        old, new = (repository.text(files.get(path)) for files in (before, after))
        try:
            if _declared(path, old) != _declared(path, new):
                return True
        except ValueError:  # The fixtures of a parser are often malformed on purpose.
            continue
    return False


def _declared(path: str, text: str) -> list[object]:
    if not text:
        return []
    match PurePosixPath(path).name:
        case "package.json" | "composer.json":
            return _under_keys(json.loads(text))
        case "pyproject.toml" | "Cargo.toml":
            return _under_keys(tomllib.loads(text))
        case "package-lock.json":
            return [(name, each.get("version")) for name, each in json.loads(text).get("packages", {}).items() if name]
        case "Cargo.lock" | "uv.lock":
            packages = tomllib.loads(text).get("package", [])
            return [(each["name"], each.get("version")) for each in packages if "://" in str(each.get("source"))]
        case "go.mod":
            return re.findall(r"(\S+) (v\d\S*)", text)
        case "setup.py":
            return re.findall(r"_requires?\s*=\s*(\[[^]]*]|\{[^}]*})", text)
        case "setup.cfg":
            return re.findall(r"(?m)(?:_requires?\s*=|^\[options\.extras_require]).*(?:\n[^[\n].*)*", text)
    return re.findall(r"(?m)^\s*([^#\s].*)", text) if _LIST.search(path) else []


def _under_keys(table: object) -> list[object]:
    found = []
    for key, value in sorted(table.items()) if isinstance(table, dict) else ():
        found += [(key, value)] if value and _KEY.search(key) else _under_keys(value)
    return found
