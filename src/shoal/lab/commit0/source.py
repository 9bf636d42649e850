"""Reading a library's files from a folder or an archive. Nothing in it is run, and no link is followed."""

import io
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from shoal.core.errors import UsageError
from shoal.core.text import one_line

MOST_FILES, MOST_MEGABYTES = 50_000, 200

_LEFTOVER_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".bzr", ".jj", "__pycache__", "__pypackages__", "site-packages", "node_modules", "htmlcov"}
    | {".tox", ".nox", ".venv", ".eggs", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".idea"}
    | {".ipynb_checkpoints", ".history", ".cache", ".doctrees", "__MACOSX", ".env"}
)
_LEFTOVER_ENDINGS = (
    *(".egg-info", ".dist-info", ".pyc", ".pyo", ".so", ".pyd", ".dylib", ".o"),
    *(".orig", ".rej", ".bak", ".swp", ".swo", "~"),
)
_BUILT = (("build",), ("dist",), ("docs", "_build"), ("doc", "_build"), ("docs", "build"), ("doc", "build"))
_BROKEN = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)

_Member = tuple[str, int, int, Callable[[], IO[bytes] | None]]
"""A file's name, mode and size, and how to open it."""


@dataclass(frozen=True)
class SourceFile:
    """A file's contents, and whether it is executable."""

    data: bytes
    is_program: bool = False


Files = dict[PurePosixPath, SourceFile]


def read_source(source: Path) -> tuple[Files, list[str]]:
    """The files without history and build leftovers; and the links and special files, which are left out."""
    if not source.is_dir() and not source.is_file():
        raise UsageError(f"{source} is neither a folder nor a file.", "Name a repository, a .tar.gz or a .zip.")
    files: Files = {}
    links, room = [], MOST_MEGABYTES * 2**20
    try:
        members = _in_folder if source.is_dir() else _in_zip if source.suffix.lower() == ".zip" else _in_tar
        for count, (name, mode, size, opener) in enumerate(members(source), 1):
            path, room = PurePosixPath(name), room - size
            if count > MOST_FILES or room < 0:
                raise UsageError(f"{source} is past the limits of {MOST_FILES:,} files and {MOST_MEGABYTES} MB.")
            if path.is_absolute() or ".." in path.parts:
                raise UsageError(f"{source} holds {one_line(name)}, which would be unpacked outside its folder.")
            if stat.S_ISDIR(mode) or any(map(_is_leftover, path.parts)):
                continue
            if stat.S_ISREG(mode) and (file := opener()):
                with file:
                    files[path] = SourceFile(file.read(size), bool(mode & stat.S_IXUSR))
            else:
                links.append(name)
    except _BROKEN as error:
        reason = one_line(str(error), 150)
        raise UsageError(f"{source} cannot be read: {reason}", "Name a repository, a .tar.gz or a .zip.") from error
    if clash := next((parent for path in files for parent in path.parents if parent in files), None):
        raise UsageError(f"{source} holds {one_line(str(clash))} both as a file and as a folder.")
    if source.is_file() and len({path.parts[0] for path in files}) == 1 and all(path.parent.name for path in files):
        files = {PurePosixPath(*path.parts[1:]): file for path, file in files.items()}
    return {path: file for path, file in sorted(files.items()) if not _is_built(path.parts)}, links


def write_files(files: Files, folder: Path) -> None:
    for path, file in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(file.data)
        (folder / path).chmod(0o755 if file.is_program else 0o644)


def _is_leftover(name: str) -> bool:
    return name in _LEFTOVER_FOLDERS or name.lower() == ".git" or name.endswith(_LEFTOVER_ENDINGS)


def _is_built(parts: tuple[str, ...]) -> bool:
    return parts[:1] in _BUILT or parts[:2] in _BUILT


def _in_folder(top: Path) -> Iterator[_Member]:
    for folder, folders, names in os.walk(top):
        here = Path(folder).relative_to(top)
        folders[:] = [
            name
            for name in folders
            if not (_is_leftover(name) or _is_built((*here.parts, name)) or Path(folder, name, "pyvenv.cfg").exists())
        ]
        for name in (*folders, *names):
            status = os.lstat(path := Path(folder, name))
            yield str(here / name), status.st_mode, status.st_size, partial(io.FileIO, path)


def _in_tar(path: Path) -> Iterator[_Member]:
    with tarfile.open(path) as archive:
        for member in archive:
            kind = stat.S_IFREG if member.isfile() else stat.S_IFDIR if member.isdir() else stat.S_IFLNK
            yield member.name, kind | member.mode & 0o777, max(member.size, 0), partial(archive.extractfile, member)


def _in_zip(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            mode = member.external_attr >> 16
            kind = stat.S_IFDIR if member.is_dir() else stat.S_IFLNK if stat.S_ISLNK(mode) else stat.S_IFREG
            yield member.filename, kind | mode & 0o777, member.file_size, partial(archive.open, member)
