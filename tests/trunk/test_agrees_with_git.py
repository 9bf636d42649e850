"""Shoal's merge beside `git merge-tree --write-tree`, which is the merge that `git merge` runs."""

import asyncio
import os
import signal
import subprocess
from collections import Counter

import pygit2
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from shoal.core.work import EXECUTABLE, FILE, INCOMING, SYMLINK, Entry
from shoal.git.command import git
from shoal.git.objects import make_commit
from shoal.trunk.merge import Merger
from tests.support.trunks import bench_in

FOLDERS = ["a", "b", "a/sub", "c"]
PATHS = ["f", "g", "a/f", "a/g", "a/sub/f", "a/sub/h", "b/f", "b/é"]
NEW_PATHS = [*PATHS, "h", "a", "b", "a/new", "b/new", "c/f", "f/inner", "a/deep/new"]
KINDS = ["text", "text", "text", "crlf", "unended", "latin", "binary", "link", "empty"]


def make_file(kind, label):
    """A mode and content. No line occurs twice, so that every diff algorithm sees the same edits."""
    if kind in ("link", "empty"):
        return (SYMLINK, f"to {label}".encode()) if kind == "link" else (FILE, b"")
    ending = {"crlf": b"\r\n", "latin": b"\xe9\n", "binary": b"\0\n"}.get(kind, b"\n")
    data = b"".join(b"%b line %d%b" % (label.encode(), number, ending) for number in range(16))
    return FILE, data[:-1] if kind == "unended" else data


def put(files, path, file):
    """Whatever is in the way goes, so this also swaps files and folders."""
    for other in [p for p in files if p.startswith(f"{path}/") or path.startswith(f"{p}/")]:
        del files[other]
    files[path] = file


def edit_lines(file, verb, at, word):
    mode, data = file
    lines = data.splitlines(keepends=True)
    at = min(at, max(len(lines) - 1, 0))
    new = [b"%b %b at %d\n" % (word, verb.encode(), at)]
    lines[at : at + (verb != "insert")] = [] if verb == "cut" and mode != SYMLINK else new
    return mode, b"".join(lines)


def changed(base, steps):
    files = dict(base)
    for verb, pick, target, folder, kind, at, word in steps:
        path = sorted(files)[pick % len(files)] if files else None
        if verb == "add" or not path:
            put(files, target, make_file(kind, word.decode()))
        elif verb in ("replace", "insert", "cut"):
            files[path] = edit_lines(files[path], verb, at, word)
        elif verb == "rewrite":
            files[path] = make_file(kind, word.decode())
        elif verb == "delete":
            del files[path]
        elif verb == "chmod" and files[path][0] == FILE:
            files[path] = (EXECUTABLE, files[path][1])
        elif verb == "rename":
            put(files, target, files.pop(path))
        elif verb == "rename and edit":
            put(files, target, edit_lines(files.pop(path), "replace", at, word))
        elif verb == "rename folder" and (source := path.rpartition("/")[0]):
            moved = {p: files.pop(p) for p in sorted(files) if p.startswith(f"{source}/")}
            for old, file in moved.items():
                put(files, folder + old.removeprefix(source), file)
    return files


VERBS = ["replace", "insert", "cut", "rewrite", "add", "delete", "chmod", "rename", "rename and edit", "rename folder"]
STEP = st.tuples(
    st.sampled_from(VERBS),
    st.integers(0, 5),
    st.sampled_from(NEW_PATHS),
    st.sampled_from(FOLDERS),
    st.sampled_from(KINDS),
    st.sampled_from([0, 1, 2, 7, 8, 14, 15]),
    st.sampled_from([b"red", b"blue"]),
)
STEPS = st.lists(STEP, min_size=1, max_size=3)
BASES = st.dictionaries(st.sampled_from(PATHS), st.sampled_from(KINDS), min_size=1, max_size=5).map(
    lambda kinds: {path: make_file(kind, path) for path, kind in kinds.items()}
)


def has_edited_file_moved_onto_another(base, ours, theirs):
    """Git may call this clean though it lost the edit or wrote conflict markers, so Shoal may be stricter."""
    return bool((ours.keys() & theirs.keys()) - base.keys()) and any(
        (path in ours) != (path in theirs) and (ours.get(path) or theirs[path]) != file for path, file in base.items()
    )


async def merge_both_ways(bench, *versions):
    """Checks that Shoal and git agree, and returns Shoal's files and conflicts."""
    objects, trees, commits = [], [], []
    for name, version in zip(("base", "trunk", "incoming"), versions, strict=True):
        files = {path: Entry(mode, bench.store.save(data)) for path, (mode, data) in version.items()}
        trees.append(bench.store.empty_tree.edit(files, objects))
        objects += [*bench.store.blobs(files), make_commit(trees[-1].oid, "".join(commits[:1]), "a", 0, name)]
        commits.append(objects[-1].oid)
    database = pygit2.Odb(str(bench.repository / "objects"))
    for stored in objects:
        database.write(stored.kind, stored.data)
    by_git = subprocess.run(
        ["git", "-C", bench.repository, "merge-tree", "--write-tree", *commits[1:]], capture_output=True
    )
    base, head, incoming = trees
    files, conflicts = Merger(bench.store).merge(base, head, base.diff(incoming))
    merged = head.edit(files)
    if by_git.returncode == -signal.SIGABRT:  # Git 2.39 fails an assertion on some renames into a renamed folder.
        reject()
    assert by_git.returncode in (0, 1), by_git.stderr
    if not (conflicts and has_edited_file_moved_onto_another(*versions)):
        assert bool(conflicts) == bool(by_git.returncode), (conflicts, os.fsdecode(by_git.stdout), versions)
    assert conflicts or merged.oid == by_git.stdout.decode().strip(), (files, versions)
    return bench.contents(merged), conflicts


@pytest.fixture
def merge(tmp_path):
    if tuple(map(int, git(tmp_path, "version").split()[2].split(".")[:2])) < (2, 38):
        pytest.skip("git merge-tree --write-tree came with git 2.38")
    with asyncio.Runner() as runner:
        opened = bench_in(tmp_path)
        bench = runner.run(opened.__aenter__())
        yield lambda *versions: runner.run(merge_both_ways(bench, *versions))
        runner.run(opened.__aexit__(None, None, None))


def test_both_are_clean_with_the_same_tree_or_both_conflict(merge):
    outcomes = Counter()

    @settings(max_examples=400)
    @given(BASES, STEPS, STEPS)
    def check(base, ours, theirs):
        _, conflicts = merge(base, changed(base, ours), changed(base, theirs))
        outcomes[bool(conflicts)] += 1

    check()
    assert min(outcomes[True], outcomes[False]) > 40


TEXT, OTHER = make_file("text", "one"), make_file("text", "two")
EARLY, CLASHING = edit_lines(TEXT, "replace", 1, b"red"), edit_lines(TEXT, "replace", 1, b"blue")
LATE, BOTH = edit_lines(TEXT, "replace", 14, b"red"), edit_lines(EARLY, "replace", 14, b"red")


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("one", "other", "merged", "conflicts"),
    [
        ({"b/g": EARLY}, {"a/f": LATE}, {"b/g": BOTH}, set()),
        ({"b/g": EARLY}, {"b/g": LATE}, {"b/g": BOTH}, set()),
        ({"b/f": TEXT}, {"a/f": TEXT, "a/new": OTHER}, {"b/f": TEXT, "a/new": OTHER}, {"a/new"}),
        ({}, {"a/f": TEXT, "a/new": OTHER}, {"a/new": OTHER}, set()),
        ({"g": EARLY}, {"h": LATE}, {"g": EARLY, "h": LATE}, {"g", "h"}),
        ({"g": TEXT}, {}, {"g": TEXT}, {"g"}),
    ],
    ids=["rename, edit", "one rename", "folder moved", "folder deleted", "two renames", "rename, delete"],
)
def test_renames(merge, one, other, merged, conflicts, swapped):
    files, found = merge({"a/f": TEXT}, *((other, one) if swapped else (one, other)))
    assert (files, set(found)) == ({path: data for path, (_, data) in merged.items()}, conflicts)


@pytest.mark.parametrize("names", ["fg", "gf", "gg"])
def test_a_renamed_file_with_clashing_edits_has_markers_at_its_new_name(merge, names):
    files, conflicts = merge({"f": TEXT}, {names[0]: EARLY}, {names[1]: CLASHING})
    assert list(files) == list(conflicts) == ["g"]
    assert b"<<<<<<< trunk\nred replace at 1\n=======\nblue replace at 1\n>>>>>>> incoming\n" in files["g"]


@pytest.mark.parametrize(("kept", "names"), [(9, {"g"}), (7, {"g", f"f{INCOMING}"})])
def test_a_file_is_renamed_if_half_of_it_is_left(merge, kept, names):
    lines = TEXT[1].splitlines(keepends=True)[:kept] + OTHER[1].splitlines(keepends=True)[kept:]
    files, _ = merge({"f": TEXT}, {"g": (FILE, b"".join(lines))}, {"f": EARLY})
    assert set(files) == names


def test_a_nul_far_into_a_file_does_not_make_it_binary(merge):
    tail = b"." * 8000 + b"\0\xff\n"
    files, _ = merge(*({"f": (FILE, data + tail)} for _, data in (TEXT, EARLY, LATE)))
    assert files == {"f": BOTH[1] + tail}


@pytest.mark.parametrize("swapped", [False, True])
def test_an_edit_survives_a_rename_onto_a_copy(merge, swapped):
    sides = [{"f": EARLY, "g": TEXT}, {"g": TEXT}]
    files, conflicts = merge({"f": TEXT}, *(reversed(sides) if swapped else sides))
    assert (set(files.values()), set(conflicts)) == ({EARLY[1], TEXT[1]}, {"f"})


def test_a_file_in_conflict_can_also_meet_a_folder(merge):
    old, ours, theirs = (make_file("binary", "one")[1] + end for end in (b"", b"1", b"2"))
    files, conflicts = merge({"f": (FILE, old)}, {"a": (FILE, ours)}, {"f": (FILE, theirs), "a/new": TEXT})
    assert files == {"a": ours, f"a{INCOMING}": theirs, f"a{INCOMING}{INCOMING}/new": TEXT[1]}
    assert list(conflicts) == ["a"]
