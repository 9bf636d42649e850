import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shoal.core.proof import Untested
from shoal.git.tree import Tree
from shoal.project.dependencies.changes import Read, content, is_own_manifest, requirements_in
from shoal.project.dependencies.installed import distributions, site_folders
from shoal.project.dependencies.requirements import ecosystem_of, is_lock_file
from shoal.project.extensions import declares_any

ECOSYSTEMS = ("python", "node", "cargo", "go", "java")
_FOR_TESTS = ("test", "tests", "testing", "dev")
NOT_READ = ("Pipfile", "Pipfile.lock", "pdm.lock", "pylock.toml", "tox.ini", "tox.toml")


class Installation:
    """The part of `setup` that installs a project's dependencies with its own tools, and the plan that it reads."""

    def __init__(
        self, start: Tree, read: Read, subfolder: str, check: str, shared: Sequence[str], left_out: Collection[str]
    ) -> None:
        """`left_out` are the ecosystems that the user's own commands install."""
        self._start, self._read, self._check, self._subfolder, self._shared = start, read, check, subfolder, shared
        self.manifests = [path for path, _ in start.walk() if is_own_manifest(path)]
        self._folders = {each: self._folders_of(each) for each in ECOSYSTEMS if each not in (*left_out, "java")}

    @property
    def ecosystems(self) -> set[str]:
        """The ecosystems that the project uses. One with no manifest yet may come to use any."""
        return set(map(ecosystem_of, self.manifests)).intersection(ECOSYSTEMS) or set(ECOSYSTEMS)

    @property
    def venv(self) -> str:
        """The virtual environment that commands use. Empty if it makes none."""
        return next(map(self._venv, self._above("python")), "") if "python" in self.ecosystems else ""

    def script(self) -> str:
        """The script that installs. It starts at the root."""
        places = [[each, folder or "."] for each, folders in self._folders.items() for folder in folders]
        return " && ".join(f'bash "$SHOAL_PREPARATION/install.sh" {shlex.join(each)}' for each in places)

    def programs(self) -> list[str]:
        """The folders in which it puts programs, nearest first."""
        venvs = [f"{self._venv(folder)}/bin" for folder in self._above("python")]
        return [*venvs, *(posixpath.join(folder, "node_modules/.bin") for folder in self._above("node"))]

    def covers(self, tree: Tree, path: str) -> bool:
        ecosystem, (folder, name) = ecosystem_of(path), posixpath.split(path)
        folders = self._folders.get(ecosystem, [])
        if ecosystem == "python" and name.endswith((".txt", ".in")):
            return any(_is_below(path, each) for each in folders)
        return name not in NOT_READ and any(
            each == folder or is_member(tree, path, each, self._read) for each in folders
        )

    def write_plan(
        self, file: Path, root: Path, pending: Sequence[Untested], built: Collection[str], environ: Mapping[str, str]
    ) -> None:
        """Write the plan. `pending` is committed but not installed, and the folders `built` have a rebuild."""
        plans, unmet = {}, {(each.path, each.name) for each in pending}
        for folder in self._folders.get("python", []):
            own = [path for path in self.manifests if ecosystem_of(path) == "python" and _is_below(path, folder)]
            direct = {
                (p, *each) for p in own if not is_lock_file(p) for each in requirements_in(self._start, p, self._read)
            }
            has = {name for site in site_folders(root, folder, environ) for name in distributions(site)}
            plans[folder or "."] = {
                "venv": posixpath.basename(self._venv(folder)),
                "check": self._check,
                "known": sorted(f"{name}{wanted}" for path, name, wanted in direct if (path, name) not in unmet),
                "names": sorted({name for _, name, _ in direct if name} | {name for _, name in unmet if name}),
                "files": {
                    posixpath.relpath(path, folder or "."): content(self._start, path, self._read).decode("latin-1")
                    for path in own
                    if path.endswith((".txt", ".in")) and all(each.path != path for each in pending)
                },
                "wanted": [*_FOR_TESTS, *self._sets_in_use(folder, has)],
                "compiles": folder not in built and declares_any(self._start, folder, self._read),
            }
        file.write_text(json.dumps(plans))

    def _folders_of(self, ecosystem: str) -> list[str]:
        own = [path for path in self.manifests if ecosystem_of(path) == ecosystem]
        named = {
            posixpath.normpath(posixpath.join(self._subfolder, word)) for word in re.findall(r"[\w./-]+", self._check)
        }
        named |= {posixpath.dirname(path) for path in self._shared}
        found = {
            folder
            for path in own
            if _is_below(f"{self._subfolder}/", folder := posixpath.dirname(path))
            or (folder in named and not re.search(r"(^|/)(tests?|requirements)$", folder))
            or (is_lock_file(path) and "/" not in folder and folder not in ("docs", "doc", "website", "examples"))
        }
        found = found or {self._subfolder}
        name = {"node": "package.json", "python": "pyproject.toml"}.get(ecosystem, "Cargo.toml")
        return sorted(
            each
            for each in found
            if not any(
                is_member(self._start, posixpath.join(each, name), other, self._read) for other in found - {each}
            )
        )

    def _sets_in_use(self, folder: str, installed: Collection[str]) -> list[str]:
        """The extras and groups that the user has installed."""
        with suppress(ValueError, TypeError, AttributeError):
            whole = tomllib.loads(content(self._start, posixpath.join(folder, "pyproject.toml"), self._read).decode())
            sets = whole.get("project", {}).get("optional-dependencies", {}) | whole.get("dependency-groups", {})
            names = {
                name: [canonicalize_name(Requirement(line).name) for line in lines if isinstance(line, str)]
                for name, lines in sets.items()
            }
            return [name for name, needed in names.items() if needed and all(each in installed for each in needed)]
        return []

    def _above(self, ecosystem: str) -> list[str]:
        return [each for each in self._folders.get(ecosystem, [])[::-1] if _is_below(f"{self._subfolder}/", each)]

    def _venv(self, folder: str) -> str:
        usual, other = posixpath.join(folder, ".venv"), posixpath.join(folder, "venv")
        return other if other in self._shared and usual not in self._shared else usual


def is_member(tree: Tree, path: str, folder: str, read: Read) -> bool:
    """Whether the manifest at `path` belongs to a workspace of packages that has its root in `folder`."""

    def text(name: str) -> str:
        return content(tree, posixpath.join(folder, name), read).decode(errors="replace") or "{}"

    patterns: list[str] = []
    with suppress(ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        if ecosystem_of(path) == "node":
            listed = json.loads(text("package.json")).get("workspaces", [])
            patterns += listed["packages"] if isinstance(listed, dict) else listed
            patterns += yaml.safe_load(text("pnpm-workspace.yaml"))["packages"]
        elif ecosystem_of(path) == "cargo":
            patterns += tomllib.loads(text("Cargo.toml"))["workspace"]["members"]
        elif ecosystem_of(path) == "python":
            patterns += tomllib.loads(text("pyproject.toml"))["tool"]["uv"]["workspace"]["members"]
    inner = posixpath.relpath(posixpath.dirname(path) or ".", folder or ".")
    return _is_below(path, folder) and any(fnmatchcase(inner, posixpath.normpath(str(each))) for each in patterns)


def _is_below(path: str, folder: str) -> bool:
    return path.startswith(posixpath.join(folder, ""))
