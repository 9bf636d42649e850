"""Reading a repository's commits, and making trees that differ from them."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

_LANGUAGES = {
    "python": ".py .pyi .pyx",
    "javascript": ".js .jsx .mjs .cjs .ts .tsx .mts .cts",
    "go": ".go",
    "rust": ".rs",
    "c": ".c .h .cc .cpp .cxx .hh .hpp",
    "other": ".java .kt .scala .rb .php .cs .swift .ex .exs .lua .pl .pm .sh .zig .hs .ml",
}
# The judge has such a list too. This one is separate, so that a mistake in that one shows.
_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|fixtures)/"
    r"|(^|/)(conftest|tests?|tests?[_-][^/]*|[^/]*[_.-](tests?|spec|test-d)|[^/]*Tests?)\.\w+$|\.snap$"
)
_GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
_PERSON = ("-c", "user.name=Replay", "-c", "user.email=replay@example.com")

Entry = tuple[str, str]
"""A file's mode and object id."""


class ReplayError(Exception):
    """The benchmark cannot go on with a repository."""


@dataclass(frozen=True)
class Commit:
    id: str
    parent: str
    tree: str
    message: str
    paths: tuple[str, ...]


def language(path: str) -> str | None:
    return next((name for name, endings in _LANGUAGES.items() if path.endswith(tuple(endings.split()))), None)


def is_test(path: str) -> bool:
    return bool(_TEST_PATH.search(path))


def is_source(path: str) -> bool:
    return bool(language(path)) and not is_test(path)


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root

    def raw(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        environment = {"PATH": os.environ["PATH"], **_GIT_SETTINGS, **variables}
        command = ["git", *_PERSON, "-C", self.root, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, env=environment)
        if done.returncode:
            raise ReplayError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
        return done.stdout

    def git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> str:
        return os.fsdecode(self.raw(*arguments, stdin=stdin, **variables)).removesuffix("\n")

    def source_commits(self, head: str) -> Iterator[Commit]:
        """Those that have one parent and change a source file, newest first."""
        for line in self.git("rev-list", "--min-parents=1", "--max-parents=1", "--parents", head).splitlines():
            commit, parent = line.split()
            paths = self.changed(parent, commit)
            if any(map(is_source, paths)):
                message = self.raw("log", "-1", "--format=%B", commit).decode(errors="replace").strip()
                yield Commit(commit, parent, self.tree(commit), message or "Make the next change.", paths)

    def tree(self, revision: str) -> str:
        return self.git("rev-parse", f"{revision}^{{tree}}")

    def changed(self, old: str, new: str) -> tuple[str, ...]:
        return tuple(self.git("diff-tree", "-r", "-z", "--name-only", old, new).split("\0")[:-1])

    def patch(self, old: str, new: str) -> bytes:
        return self.raw("diff-tree", "-r", "-p", "--binary", "--full-index", old, new)

    def files(self, tree: str) -> dict[str, Entry]:
        rows = (row.split("\t", 1) for row in self.git("ls-tree", "-rz", tree).split("\0")[:-1])
        return {path: (about.split()[0], about.split()[2]) for about, path in rows}

    def text(self, entry: Entry | None) -> str:
        """It is empty for anything but a regular file. Bytes that are not UTF-8 survive `edited`."""
        is_regular = entry and entry[0].startswith("100")
        return self.raw("cat-file", "blob", entry[1]).decode(errors="surrogateescape") if is_regular else ""

    def edited(self, tree: str, edits: Mapping[str, str | Entry | None]) -> str:
        """A new tree, in which each path has this text or this entry, or is gone."""
        files, rows = self.files(tree), []
        for path, edit in sorted(edits.items(), key=lambda item: item[1] is not None):
            if isinstance(edit, str):
                blob = self.git("hash-object", "-w", "--stdin", stdin=edit.encode(errors="surrogateescape"))
                edit = (files[path][0] if path in files else "100644", blob)
            mode, oid = edit or ("0", "0" * len(tree))
            rows.append(f"{mode} {oid}\t{path}\0")
        with tempfile.TemporaryDirectory() as folder:
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.git("read-tree", tree, **index)
            self.git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(rows)), **index)
            return self.git("write-tree", **index)
