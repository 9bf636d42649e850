"""Records' code, and what is refused or passed over."""

import asyncio

import pytest
from msgspec.structs import replace

from shoal.core.errors import ToolError
from shoal.core.work import EXECUTABLE, FILE, SUBMODULE, SYMLINK, Entry
from shoal.git.command import git
from shoal.git.objects import BLOB, COMMIT, TREE, make_object
from shoal.git.pack import write_pack
from shoal.git.tree import EMPTY_TREE, Tree
from shoal.memory import code as reading
from shoal.memory.commits import as_commit, log_commit
from shoal.memory.graph import REFS, REPOSITORY
from shoal.memory.memory import Memory, record_id
from tests.support.memories import code, publish, result, use

ROOT = result("start", 1, kind="setup")


def test_plain_git_can_check_out_a_result_after_a_fetch(tmp_path):
    source, folder, clone = tmp_path / 'a: "source"', tmp_path / "memory", tmp_path / "clone"
    git(tmp_path, "init", "--quiet", str(source))
    (source / "kept").write_text("kept")
    (source / "gone").write_text("gone")
    git(source, "add", ".")
    start, _ = code({"kept": b"kept", "gone": b"gone"})
    assert git(source, "write-tree") == start.oid
    before = sorted(source.rglob("*"))
    objects = [script := make_object(BLOB, b"\xff\r\n"), link := make_object(BLOB, b"kept")]
    edit = {"gone": None, "bin/naïve": Entry(EXECUTABLE, script.oid), "link": Entry(SYMLINK, link.oid)}
    changed = start.edit(edit | {"module": Entry(SUBMODULE, "a" * 40)}, objects)
    setup = replace(ROOT, code=start.oid)
    gain = result("gain", 2, setup, code=changed.oid)

    async def scenario(memory):
        await memory.take_tree(source, start.oid)
        await asyncio.gather(memory.publish(setup), memory.publish(gain, objects))
        return await memory.difference(start, changed.oid)

    assert use(folder, "run", scenario) == {
        "gone": None, "bin/naïve": (EXECUTABLE, b"\xff\r\n"), "link": (SYMLINK, b"kept"),
        "module": (SUBMODULE, b"a" * 40),
    }  # fmt: skip
    assert sorted(source.rglob("*")) == before
    git(tmp_path, "init", "--quiet", str(clone))
    git(clone, "-c", "fetch.fsckObjects=true", "fetch", "--quiet", str(folder / REPOSITORY), f"{REFS}*:{REFS}*")
    git(clone, "checkout", "--quiet", record_id(gain))
    assert [(clone / name).read_bytes() for name in ("link", "bin/naïve")] == [b"kept", b"\xff\r\n"]


def test_a_refused_record_does_not_hold_back_those_published_with_it(tmp_path):
    tree, objects = code({"file": b"content"})
    refused = {
        "lacks its parent": result("orphan", 1, result("never published", 1)),
        "lacks the object": result("gap", 1, code=tree.oid),
        "a score must be": result("endless", "inf"),
        "whole ids": replace(ROOT, parents=("abc\nparent def",)),
        "one target": result("of nothing", 1, kind="verification", finding="confirmed"),
        "larger than 1 MiB": result("x" * 2**20, 1),
    }

    async def scenario(memory):
        calls = [memory.publish(record, objects[1:]) for record in (*refused.values(), ROOT)]
        return await asyncio.gather(*calls, return_exceptions=True), await memory.search("")

    (*errors, _), held = use(tmp_path, "run", scenario)
    for cause, error in zip(refused, errors, strict=True):
        assert isinstance(error, ToolError) and cause in str(error)
    assert list(held.values()) == [ROOT]
    assert git(tmp_path / REPOSITORY, "fsck", "--strict") == ""


def test_malformed_records_from_another_clone_are_passed_over(tmp_path):
    publish(tmp_path, "run", ROOT)
    sound = result("sound", 2, ROOT)
    data = as_commit(sound).data
    edits = [
        (b"record 1", b"record 99"),
        (b'{"kind"', b"\xff{"),
        (b'{"kind"', b"[" * 5000),
        (b"[2.0]", b"[NaN]"),
        (b"[2.0]", b"[1e308,1e308]"),
        (b"[2.0]", b'"high"'),
        (b'"time":0', b'"time":' + b"9" * 30),
        (b'"passed"', b'"code":"' + b"b" * 40 + b'","passed"'),
        (f"parent {record_id(ROOT)}\n".encode(), b""),
    ]
    broken = [make_object(COMMIT, data.replace(*edit)) for edit in edits]
    odd = replace(sound, kind="\ud800", evaluator="\ud800", author="\ud800", parents=(broken[0].oid,))
    commits = [*broken, as_commit(sound), as_commit(odd)]
    log = log_commit([log_commit((), 0).oid, *(each.oid for each in commits)], 1)
    write_pack(tmp_path / REPOSITORY / "objects/pack", [*commits, log])
    for name, target in {"theirs": log.oid, "a-tree": EMPTY_TREE, "missing": "c" * 40}.items():
        (tmp_path / REPOSITORY / REFS / name).write_text(f"{target}\n")

    assert use(tmp_path, "run", Memory.counts) == (3, len(broken))
    assert [each.record for each in use(tmp_path, "run", lambda memory: memory.analyze("e")).leaders] == [sound, ROOT]
    (tmp_path / REPOSITORY / REFS / "theirs").unlink()
    assert use(tmp_path, "run", Memory.counts) == (1, 0)


@pytest.mark.parametrize("name", [b"..", b".GIT", b"/etc", b"a/../../b", b"cut off", b"many paths"])
def test_code_that_git_would_not_check_out_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(reading, "_MOST_TREE_BYTES", 10_000)
    publish(tmp_path, "run", ROOT)
    objects = [blob := make_object(BLOB, b"x")]
    objects.append(make_object(TREE, b"%o %b" % (FILE, name) + (b"" if name == b"cut off" else b"\0" + blob.digest)))
    for _ in range(40 if name == b"many paths" else 0):
        objects.append(make_object(TREE, b"40000 a\0%b40000 b\0%b" % (objects[-1].digest, objects[-1].digest)))
    write_pack(tmp_path / REPOSITORY / "objects/pack", objects)
    with pytest.raises(ToolError, match="cannot be used"):
        use(tmp_path, "run", lambda memory: memory.difference(Tree.empty(None), objects[-1].oid))
