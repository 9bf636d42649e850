"""The repository's standing instructions for agents: AGENTS.md, or else what it has for another tool.

All of it is read from the starting commit, never from the disk, so no link or import can lead out of the repository.
"""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from shoal.agents.role_setup import MOST_INSTRUCTION_BYTES
from shoal.core.text import encode, one_line
from shoal.core.work import SUBMODULE, SYMLINK
from shoal.git.store import Store
from shoal.git.tree import Tree

_FILES_BY_TOOL = (
    ("AGENTS.md",),
    ("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/*.md"),
    ("GEMINI.md",),
    (".github/copilot-instructions.md", ".github/instructions/*.instructions.md"),
    (".cursorrules", ".cursor/rules/*.md", ".cursor/rules/*.mdc"),
    (".windsurfrules", ".windsurf/rules/*.md"),
    (".clinerules", ".clinerules/*.md"),
)
_MOST_HOPS = 5
_MOST_FILES = 100
_MOST_LINKS = 8
_CODE = re.compile(r"(?ms)^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|`[^`\n]+`")
_IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s)])+)")
_FRONT_MATTER = re.compile(r"(?s)---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)")
_ALWAYS = re.compile(r"""(?m)^(alwaysApply: *true|trigger: *always_on|applyTo: *["']?\*\*(/\*)?["']?) *$""")
_SOMETIMES = re.compile(r"(?m)^(alwaysApply|trigger|applyTo|globs|paths):")


def instructions_of(store: Store, tree: Tree, subfolder: str) -> str:
    """For each folder from the root down to the working folder, the files of the first tool that has any there."""
    reader, parts = _Reader(store, tree), subfolder.split("/") if subfolder else []
    for folder in ("/".join(parts[:length]) for length in range(len(parts) + 1)):
        found = (reader.matching(folder, patterns) for patterns in _FILES_BY_TOOL)
        for path in next(filter(None, found), ()):
            reader.take(path, 0)
    return "\n\n".join(reader.sections)


class _Reader:
    def __init__(self, store: Store, tree: Tree) -> None:
        self._store, self._tree = store, tree
        self._taken: set[str] = set()
        self._room = MOST_INSTRUCTION_BYTES
        self.sections: list[str] = []

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(path for path, _ in self._tree.walk())

    def matching(self, folder: str, patterns: tuple[str, ...]) -> list[str]:
        """The files that hold text, with links followed."""
        paths = (self._resolved(path) for pattern in patterns for path in self._expanded(folder, pattern))
        return [path for path in paths if path and self._text(path)]

    def take(self, path: str, hops: int) -> None:
        """Add a file, and after it those that it imports."""
        if path in self._taken or len(self._taken) >= _MOST_FILES or not (text := self._text(path)):
            return
        self._taken.add(path)
        name, front = one_line(path, 300), _FRONT_MATTER.match(text)
        if front and not hops and _SOMETIMES.search(front[1]) and not _ALWAYS.search(front[1]):
            self._add(f"Read {name} where it applies ({one_line(front[1], 300)}).")
        elif hops > _MOST_HOPS or (hops and len(encode(text)) > self._room):
            self._add(f"Read {name} too. It is not shown here.")
        else:
            self._add(f"From {name}:\n\n{text[front.end() :].strip() if front else text}")
            for target in self._imports(path, text):
                self.take(target, hops + 1)

    def _add(self, section: str) -> None:
        self.sections.append(section)
        self._room -= len(encode(section))

    def _expanded(self, folder: str, pattern: str) -> list[str]:
        above, name = posixpath.split(posixpath.join(folder, pattern))
        if "*" not in name:
            return [posixpath.join(above, name)]
        if not (above := self._resolved(above)) or not self._tree.blocks(above):
            return []
        return [path for path in self._paths if path.startswith(f"{above}/") and fnmatchcase(path, name)]

    def _imports(self, path: str, text: str) -> Iterator[str]:
        """`@path`, outside code, from the file's own folder or else the root. What names no file is plain text."""
        for written in dict.fromkeys(_IMPORT.findall(_CODE.sub(" ", text))):
            name = written.replace("\\ ", " ").partition("#")[0]
            names = (name, name.rstrip(".,;:!?*_\"'"))
            places = (posixpath.join(folder, each) for folder in (posixpath.dirname(path), "") for each in names)
            if target := next((each for each in map(self._resolved, places) if each and self._tree.file(each)), ""):
                yield target

    def _resolved(self, path: str) -> str:
        """`path` with the commit's symlinks followed. Empty if it leads out of the commit, or round in a circle."""
        for _ in range(_MOST_LINKS):
            parts = posixpath.normpath(path).split("/")
            if parts[0] in ("", ".."):
                return ""
            for length in range(1, len(parts) + 1):
                if (entry := self._tree.file("/".join(parts[:length]))) and entry.mode == SYMLINK:
                    target = self._store.read(entry.oid).decode(errors="replace")
                    path = posixpath.join(*parts[: length - 1], target, *parts[length:])
                    break
            else:
                return "/".join(parts)
        return ""

    def _text(self, path: str) -> str:
        """A file's text. Empty for what is missing or is no text."""
        if not (entry := self._tree.file(path)) or entry.mode == SUBMODULE:
            return ""
        text = self._store.read(entry.oid).decode("utf-8-sig", errors="replace")
        return "" if "\0" in text else text.replace("\r\n", "\n").strip()
