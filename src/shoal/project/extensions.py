"""The compiled extensions that are built in the user's checkout, which git ignores and a workspace therefore lacks."""

import csv
import json
import posixpath
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from shoal.git.tree import Tree
from shoal.project.dependencies.changes import Read, content
from shoal.project.dependencies.installed import distributions, site_folders

Builder = Literal["setuptools", "backend", "meson", "node-gyp", "unknown"]

_SUFFIXES = "c h cc cpp cxx hh hpp hxx inc inl cu cuh pyx pxd pxi rs f f90 F90 S s asm zig gyp gypi cmake"
SOURCES = (*(f"*.{each}" for each in _SUFFIXES.split()), "meson.build", "CMakeLists.txt", "*.[ch].in", "*.pyx.in")
"""A build can read these from any folder of the repository."""
BUILD_SETTINGS = ("setup.py", "setup.cfg", "pyproject.toml", "Cargo.toml", "Cargo.lock")
_PROJECT_FILES = ("pyproject.toml", "setup.py")
_FOR_PYTHON = re.compile(r"\.(cpython-[\w-]+|pypy[\w-]+|abi3)\.so$")
_DECLARED = re.compile(rb"ext[-_]modules|rust_extensions|cffi_modules|maturin|scikit.build|skbuild|mesonpy")


@dataclass(frozen=True)
class Extensions:
    """The compiled extensions that one command builds."""

    folder: str
    builder: Builder
    binaries: Mapping[Path, Path]
    """The user's files, by where a workspace needs them. That can be in an environment outside the checkout."""
    modules: tuple[str, ...] = ()
    """The Python files that a binary is imported in place of, as with mypyc and Cython's pure mode."""


def find_extensions(
    root: Path,
    subfolder: str,
    start: Tree,
    read: Read,
    ignored: Sequence[str],
    shared: Sequence[str],
    environ: Mapping[str, str],
) -> list[Extensions]:
    """The extensions in the checkout, by what builds them. `ignored` has the outermost paths that git ignores."""
    found: defaultdict[tuple[str, Builder], dict[Path, Path]] = defaultdict(dict)
    for path in (each for each in ignored if each.endswith((".so", ".node")) and (root / each).is_file()):
        folder = _project_of(start, path)
        has_python_name = _FOR_PYTHON.search(path)
        if path.endswith(".so") and folder is not None and (has_python_name or declares_any(start, folder, read)):
            found[folder, _python_builder(start, folder, read)][root / path] = root / path
        elif has_python_name or path.endswith(".node") or path in shared:
            found["", "unknown"][root / path] = root / path
    for path in (each for each in ignored if posixpath.basename(each) == "build"):
        folder = posixpath.dirname(path)
        if start.file(posixpath.join(folder, "binding.gyp")):
            found[folder, "node-gyp"] |= {each: each for each in (root / path).glob("Release/*.node")}
        elif _python_builder(start, folder, read) == "meson":
            built = (root / path).glob("cp3*/**/*.so")
            found[folder, "meson"] |= {each: each for each in built if _FOR_PYTHON.search(each.name)}
    for folder, site, path, is_editable in _installed_from(root, site_folders(root, subfolder, environ)):
        if (folder, "meson") in found or not _has_any(start, folder, _PROJECT_FILES):
            continue
        # In place of an installed copy, workspaces import the package from its source folder.
        homes = (posixpath.join(folder, inner, path) for inner in ("src", "python", "") if not is_editable)
        home = next((each for each in homes if _has_any(start, posixpath.dirname(each), ["__init__.py"])), "")
        builder = _python_builder(start, folder, read) if home else "backend"
        found[folder, builder].setdefault(root / home if home else site / path, site / path)
    return [
        Extensions(folder, builder, paths, _shadowed(root, start, folder, paths))
        for (folder, builder), paths in found.items()
        if paths
    ]


def declares_any(start: Tree, folder: str, read: Read) -> bool:
    return any(_DECLARED.search(content(start, posixpath.join(folder, name), read)) for name in _PROJECT_FILES)


def build_system(start: Tree, folder: str, read: Read) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        text = content(start, posixpath.join(folder, "pyproject.toml"), read).decode()
        return dict(tomllib.loads(text).get("build-system", {}))
    return {}


def _shadowed(root: Path, start: Tree, folder: str, binaries: Iterable[Path]) -> tuple[str, ...]:
    modules = [path for path, _ in start.walk() if path.endswith(".py")]
    homes, found = {(root / path).parent for path in modules}, set()
    for binary in binaries:
        name = f"{binary.name.partition('.')[0]}.py"
        for path in (each for each in modules if posixpath.basename(each) == name):
            # A binary in a build folder or an environment could be made of any module with its name.
            is_apart = binary.parent not in homes and path.startswith(posixpath.join(folder, ""))
            if is_apart or (root / path).parent == binary.parent:
                found.add(path)
    return tuple(sorted(found))


def _python_builder(start: Tree, folder: str, read: Read) -> Builder:
    backend = str(build_system(start, folder, read).get("build-backend", "setuptools"))
    return "setuptools" if backend.startswith("setuptools") else "meson" if backend == "mesonpy" else "backend"


def _installed_from(root: Path, sites: Iterable[Path]) -> Iterator[tuple[str, Path, str, bool]]:
    """The binaries that were installed from the checkout: its folder, the site, the path there, and if editable."""
    for info in (each for site in sites for each in distributions(site).values()):
        with suppress(OSError, ValueError, LookupError, TypeError):
            origin = json.loads((info / "direct_url.json").read_bytes())
            url, is_editable = urlsplit(origin["url"]), bool(origin["dir_info"].get("editable"))
            folder = "/".join(Path(unquote(url.path)).resolve().relative_to(root).parts)
            rows = csv.reader((info / "RECORD").read_text().splitlines())
            paths = [row[0] for row in rows if row[0].endswith(".so") and not re.match(r"/|.*\.\./", row[0])]
            yield from ((folder, info.parent, path, is_editable) for path in paths)


def _has_any(start: Tree, folder: str, names: Iterable[str]) -> bool:
    return any(start.file(posixpath.join(folder, name)) for name in names)


def _project_of(start: Tree, path: str) -> str | None:
    folders = ("/".join(parent.parts) for parent in Path(path).parents)
    return next((folder for folder in folders if _has_any(start, folder, _PROJECT_FILES)), None)
