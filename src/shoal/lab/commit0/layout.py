import posixpath
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import PurePosixPath

from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.lab.commit0.source import Files

_TOPS = tuple(map(PurePosixPath, ("src", "lib", ".")))
_TEST_FOLDERS = ("tests", "test", "testing")
_NOT_LIBRARIES = frozenset(
    {*_TEST_FOLDERS, "docs", "doc", "examples", "example", "scripts", "tools", "benchmarks", "bench"}
    | {"setup", "conftest", "noxfile", "tasks", "versioneer", "ez_setup", "__init__", "__main__"}
)
_TEST_FILE = re.compile(r"(test_.*|.*_test|conftest)\.py")
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class LibraryLayout:
    """The files of a source that are the library, and those that are its tests."""

    name: str
    version: str
    packages: list[PurePosixPath]
    """The library's folders, or single modules."""
    tests: list[PurePosixPath]

    @property
    def import_paths(self) -> list[str]:
        return list(dict.fromkeys(str(package.parent) for package in self.packages))

    @property
    def names(self) -> list[str]:
        """The names that it is installed and imported under."""
        return list(dict.fromkeys([self.name.lower(), *(package.stem.lower() for package in self.packages)]))

    @property
    def test_places(self) -> list[PurePosixPath]:
        """The places that hold nothing but tests. With doctests, the library itself is named as its tests."""
        return [place for place in self.tests if not any(package.is_relative_to(place) for package in self.packages)]

    def is_test(self, path: PurePosixPath) -> bool:
        return is_test_file(path) or "tests" in path.parent.parts or any(map(path.is_relative_to, self.test_places))

    def is_library(self, path: PurePosixPath) -> bool:
        return path.suffix == ".py" and any(map(path.is_relative_to, self.packages)) and not self.is_test(path)


def is_test_file(path: PurePosixPath) -> bool:
    return bool(_TEST_FILE.fullmatch(path.name))


def find_layout(files: Files, packages: Sequence[str], tests: Sequence[str]) -> LibraryLayout:
    """The layout of `files`. `packages` and `tests` are what the user named, if anything."""
    name, version = _release(files)
    found = [_given(files, place, "--package") for place in packages] or _packages(files, name)
    if odd := [str(package) for package in found if not package.stem.isidentifier()]:
        raise UsageError(f"Python cannot import {listed(odd)}.", "Name the package's own folder with --package.")
    places = [_given(files, place, "--tests") for place in tests] or _tests(files, found)
    return LibraryLayout(name or found[0].stem, version, found, places)


def _release(files: Files) -> tuple[str, str]:
    name = version = None
    if file := files.get(PurePosixPath("PKG-INFO")):
        headers = BytesHeaderParser().parsebytes(file.data)
        name, version = headers["Name"], headers["Version"]
    elif file := files.get(PurePosixPath("pyproject.toml")):
        with suppress(ValueError, AttributeError):
            tables = tomllib.loads(file.data.decode("utf-8-sig"))
            project = tables.get("project") or tables.get("tool", {}).get("poetry", {})
            name, version = project.get("name"), project.get("version")
    name, version = (str(each or "").strip() for each in (name, version))
    return name if _NAME.fullmatch(name) else "", version if _NAME.fullmatch(version) else "0"


def _given(files: Files, place: str, flag: str) -> PurePosixPath:
    path = PurePosixPath(posixpath.normpath(place.strip()))
    for spelling in (path, f"{path}.py", "src" / path):
        if any(file.is_relative_to(spelling) for file in files):
            return PurePosixPath(spelling)
    raise UsageError(f"{flag} names {one_line(place)}, which is not in the source.", "Give a path from its top folder.")


def _packages(files: Files, name: str) -> list[PurePosixPath]:
    modules = [path for path in files if path.suffix == ".py" and not is_test_file(path)]
    for top in _TOPS:
        folders = [path.parent for path in modules if path.name == "__init__.py" and path.parent.parent == top]
        folders = [path for path in folders if path != top and path.name not in _NOT_LIBRARIES]
        singles = [path for path in modules if path.parent == top and path.stem not in _NOT_LIBRARIES]
        named = [path for path in folders + singles if path.stem.lower() == re.sub(r"[-.]", "_", name.lower())]
        # All that lies in src is the library, such as a private package beside the public one.
        found = folders + singles if top.name == "src" else named or folders or singles
        if len(found) > 1 and top.name != "src":
            raise UsageError(f"The library could be any of {listed(map(str, found))}.", "Name it with --package.")
        if found:
            return found
    raise UsageError("No Python package or module was found in the source.", "Name it with --package.")


def _tests(files: Files, packages: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    modules = [path for path in files if path.suffix == ".py"]
    folders = {parent for path in modules for parent in path.parents}
    inside = sorted(folder for folder in folders if any(map(folder.is_relative_to, packages)))
    found = (
        [folder for folder in map(PurePosixPath, _TEST_FOLDERS) if folder in folders]
        or [folder for folder in inside if folder.name in ("tests", "test")]
        or [path for path in modules if is_test_file(path) and path.name != "conftest.py"]
        or [path for path in modules if path.name in ("tests.py", "test.py")]
    )
    if not found:
        raise UsageError(
            "No tests were found in the source.",
            "Name them with --tests. Many source distributions leave them out: use the repository then.",
        )
    return found
