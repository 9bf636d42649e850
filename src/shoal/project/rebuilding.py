import posixpath
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from hashlib import sha1
from pathlib import Path

from shoal.git.tree import Tree
from shoal.project.build_tools import copy_requirements
from shoal.project.dependencies.changes import Read
from shoal.project.dependencies.installed import site_folders
from shoal.project.extensions import BUILD_SETTINGS, SOURCES, Extensions, build_system


def is_named(path: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(posixpath.basename(path), each) for each in patterns)


def _sum(path: str, data: bytes) -> str:
    return f"{sha1(data).hexdigest()}  {path}"


class Rebuild:
    """The part of `setup` that builds one group of compiled extensions, and the files that it reads."""

    def __init__(self, extensions: Extensions, root: Path, files: Path, reason: Path) -> None:
        """`files` is a new folder in $SHOAL_PREPARATION. `reason` outlasts it, and says why no build is possible."""
        self.extensions, self._root, self._files, self._reason = extensions, root, files, reason
        self._built_from: list[str] = []

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.extensions.binaries]

    def script(self, anew: bool = False) -> str:
        """The script, which starts at the root. Unless `anew`, the user's binaries serve until a source changes."""
        arguments = [self._files.name, self.extensions.folder or ".", self.extensions.builder, *["anew"] * anew]
        return f'bash "$SHOAL_PREPARATION/rebuild.sh" {shlex.join(arguments)}'

    @property
    def why_impossible(self) -> str:
        with suppress(FileNotFoundError):
            return self._reason.read_text()
        return ""

    def give_up(self, reason: str) -> None:
        """From now on, workspaces get the user's binaries whatever the sources are."""
        self._reason.parent.mkdir(parents=True, exist_ok=True)
        self._reason.write_text(reason, errors="replace")
        self._write("cannot-build", [])

    def has_source(self, path: str) -> bool:
        return is_named(path, SOURCES) or path in self.extensions.modules

    def was_built_from(self, path: str, data: bytes) -> bool:
        """Whether the user's own binaries were built from this version of a source."""
        return _sum(path, data) in self._built_from

    def write_files(self, start: Tree, read: Read, may_install: bool, environ: Mapping[str, str]) -> None:
        root, folder, builder = self._root, self.extensions.folder, self.extensions.builder
        inside = [each.relative_to(root) for each in self.extensions.binaries if each.is_relative_to(root)]
        for path in inside:
            (copy := self._files / "built" / path).parent.mkdir(parents=True, exist_ok=True)
            # A link could lead to any file of the user's.
            if not (binary := self.extensions.binaries[root / path]).is_symlink():
                with suppress(FileNotFoundError):
                    shutil.copy(binary, copy)
        self._write("binaries", [str(each) for each in inside])
        patterns = [f":(glob)**/{each}" for each in SOURCES + BUILD_SETTINGS]
        self._write("patterns", [*patterns, *(f":(literal){path}" for path in self.extensions.modules)])
        # Meson's importer needs its whole build folder.
        self._built_from = self._sums(start)
        self._write("sums", self._built_from if builder != "meson" else [])
        if builder in ("setuptools", "backend", "meson"):
            system = build_system(start, folder, read)
            requires = system.get("requires", ["setuptools"])
            lacking = copy_requirements(requires, site_folders(root, folder, environ), self._files / "tools", environ)
            self._write("lacking", lacking if may_install else [])
            self._write("backend", [str(system.get("build-backend", "setuptools.build_meta"))])
            self._write("backend-path", [str(each) for each in system.get("backend-path", [])])
        if len(inside) < len(self.extensions.binaries):
            self.give_up("It is installed in an environment outside the checkout, which commands cannot write.")
        elif builder == "unknown":
            self.give_up("Shoal does not know what builds it.")
        elif self.why_impossible:
            self.give_up(self.why_impossible)

    def _sums(self, start: Tree) -> list[str]:
        """The sums of the checkout's sources, for `sha1sum -c`. Empty if any is newer than a binary."""
        paths = [path for path, _ in start.walk() if self.has_source(path) or is_named(path, BUILD_SETTINGS)]
        with suppress(OSError):
            built = min(each.stat().st_mtime_ns for each in self.extensions.binaries.values())
            if all((file := self._root / path).stat().st_mtime_ns <= built and not file.is_symlink() for path in paths):
                return [_sum(path, (self._root / path).read_bytes()) for path in paths]
        return []

    def _write(self, name: str, lines: list[str]) -> None:
        self._files.mkdir(parents=True, exist_ok=True)
        (self._files / name).write_text("".join(f"{line}\n" for line in lines), errors="surrogateescape")
