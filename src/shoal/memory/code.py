"""The trees and blobs of records: bringing them in whole, and reading out what another clone may have written."""

from collections.abc import Sequence
from pathlib import Path

import pygit2

from shoal.core.errors import ToolError
from shoal.core.text import one_line
from shoal.core.work import EXECUTABLE, FILE, SUBMODULE, SYMLINK, Files
from shoal.git.command import git, git_path
from shoal.git.objects import BLOB, TREE, GitObject
from shoal.git.tree import EMPTY_TREE, Tree, parse_rows
from shoal.memory.graph import Graph

_MOST_TREE_BYTES = 2**24
_MOST_BLOB_BYTES = 2**30
_UNREADABLE = (KeyError, ValueError, RecursionError, pygit2.GitError)


def copy_tree(graph: Graph, repository: Path, tree: str) -> None:
    """Copy a tree and all below it into the memory. `repository` is only read."""
    if tree == EMPTY_TREE or tree in graph.objects():
        return
    source = str(git_path(repository, "objects"))
    below = git(repository, "rev-list", "--objects", "--no-object-names", "--end-of-options", tree)
    rows = git(graph.path, "cat-file", "--batch-check", "--buffer", stdin=below.encode()).splitlines()
    lacking = "".join(f"{row.split()[0]}\n" for row in rows if row.endswith(" missing"))
    quoted = source.replace("\\", "\\\\").replace('"', '\\"')  # A colon would otherwise split the path.
    borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}
    git(graph.path, "pack-objects", "--quiet", "objects/pack/pack", stdin=lacking.encode(), env=borrowed)


def lacking(graph: Graph, tree: str, offered: Sequence[GitObject]) -> list[GitObject]:
    """The `offered` objects that the memory needs to hold `tree` whole. One gap would stop every later push."""
    held, by_id = graph.objects(), {each.oid: each for each in offered}
    needed, seen, wanted = [], {EMPTY_TREE}, [tree]
    while wanted:
        if (oid := wanted.pop()) in seen:
            continue
        seen.add(oid)
        if oid in held:
            continue
        if not (found := by_id.get(oid)):
            raise ToolError(f"The record cannot be published: the memory lacks the object {oid} of its code.")
        needed.append(found)
        if found.kind == TREE:
            rows = parse_rows(found.data).values()
            wanted += [found.data[at : at + 20].hex() for mode, at in rows if mode != SUBMODULE]
    return needed


def changed_files(graph: Graph, old: Tree, code: str) -> Files:
    held, left = graph.objects(), _MOST_TREE_BYTES

    def read(oid: str) -> bytes:
        nonlocal left
        data = b"" if oid == EMPTY_TREE else _read(held, oid, TREE)
        # A few trees that name each other many times can spell billions of paths.
        if (left := left - len(data)) < 0:
            raise ValueError(f"the listings of its changed folders pass {_MOST_TREE_BYTES >> 20} MiB")
        return data

    try:
        files = old.diff(Tree.parse(code, read(code), read))
    except _UNREADABLE as error:
        raise _unusable(code, str(error)) from error
    for path, entry in files.items():
        is_outside = not {"", ".", "..", ".git"}.isdisjoint(path.casefold().split("/"))
        is_below_file = any(files.get(path[:at]) for at, letter in enumerate(path) if letter == "/")
        if entry and (is_outside or is_below_file or entry.mode not in (FILE, EXECUTABLE, SYMLINK, SUBMODULE)):
            raise _unusable(code, f"git would not check out {path}")
    return files


def contents(graph: Graph, code: str, files: Files) -> dict[str, tuple[int, bytes] | None]:
    held, left = graph.objects(), _MOST_BLOB_BYTES
    edit: dict[str, tuple[int, bytes] | None] = dict.fromkeys(files)
    for path, entry in files.items():
        if entry:
            try:
                data = entry.oid.encode() if entry.mode == SUBMODULE else _read(held, entry.oid, BLOB)
            except _UNREADABLE as error:
                raise _unusable(code, str(error)) from error
            if (left := left - len(data)) < 0:
                raise _unusable(code, f"its changed files pass {_MOST_BLOB_BYTES >> 20} MiB")
            edit[path] = entry.mode, data
    return edit


def _read(held: pygit2.Odb, oid: str, kind: int) -> bytes:
    if oid not in held or (found := held.read(oid))[0] != kind:
        raise ValueError(f"the object {oid} is missing or of the wrong kind")
    return found[1]


def _unusable(code: str, cause: str) -> ToolError:
    return ToolError(f"The code {one_line(code[:10])} in the memory cannot be used: {one_line(cause, 200)}.")
