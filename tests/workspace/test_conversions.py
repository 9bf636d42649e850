"""Files look as they do in the user's checkout, and are stored as the user's git would store them."""

import os
import shutil
from pathlib import Path

import pytest

from shoal.core.work import INCOMING, Change
from shoal.git import scratch
from shoal.run.landing.rules import LandingRules
from tests.support.filters import SECRET, play_in, sealing, unsealed
from tests.support.images import IMAGE, engine_variables
from tests.support.workspaces import says

RULES = """\
*.bat eol=crlf
*.auto text=auto
*.id ident
*.u16 working-tree-encoding=UTF-16LE-BOM eol=crlf
*.raw -text
"""
COMMITTED = {
    "a.bat": b"one\ntwo\n",
    "a.auto": b"one\r\ntwo\r\n",
    "a.id": b"$Id$\none\n",
    "a.u16": "\ufeffé\r\n".encode("utf-16-le"),
    "a.raw": b"one\ntwo\r\n",
    "a.txt": b"one\n",
    "a.user": b"one\n",
    "a.info": b"one\n",
    "deep/.gitattributes": b"*.bat eol=lf\n",
    "deep/a.bat": b"one\n",
    'odd "name\n.bat': b"one\n",
}
WRITTEN = {
    "a.bat": b"one\r\nthree\r\n",
    "new.bat": b"lf\n",
    "new.auto": b"x\r\n",
    "binary.auto": b"\0\r\n",
    "old.auto": b"kept\r\nmore\r\n",
    "a.id": b"$Id: 1234 $\ntwo\n",
    "a.u16": "\ufeffÉ\r\n".encode("utf-16-le"),
    "a.raw": b"x\r\n",
    "a.txt": b"x\r\n",
    "a.user": b"x\r\n",
    "a.info": b"x\r\n",
}
STATUS = "find . -name .git -prune -o -type f -exec touch {} +; git status --porcelain"


@pytest.mark.parametrize("setting", ["autocrlf=false", "autocrlf=true", "autocrlf=input", "eol=crlf"])
def test_files_are_checked_out_and_stored_as_git_does_it(project, tmp_path, setting):
    project.commit({"old.auto": b"kept\r\n"}).git("config", *f"core.{setting}".split("="))
    (users := Path.home() / ".config/git").mkdir(parents=True)
    (users / "attributes").write_text("*.user eol=crlf\n*.bat eol=lf\n")
    project.commit({".gitattributes": RULES, ".git/info/attributes": "*.info text\n", **COMMITTED})
    for path in (*COMMITTED, "old.auto"):
        (project.root / path).unlink()
    project.git("checkout", "--", ".")

    async def scene(site):
        workspace = await site.open()
        for path in (*COMMITTED, "old.auto"):
            assert await workspace.read(path) == (project.root / path).read_bytes(), path
        assert await says(workspace, f"git status --porcelain; {STATUS}") == ""
        assert await site.changes(workspace) == {}
        for path, data in WRITTEN.items():
            await workspace.write(path, data)
        project.put(WRITTEN).git("add", "-A")
        by_git = {path: os.fsencode(project.git("show", f":{path}", strip=False)) for path in WRITTEN}
        assert await site.changes(workspace) == by_git != WRITTEN

    play_in(project.root, tmp_path, scene)


@pytest.mark.parametrize(
    ("autocrlf", "rules", "other"),
    [("true", "", b"b\n"), ("true", "", b"b\r\n"), ("input", "", b"b\r\n"), ("false", "[ab] eol=crlf", b"b\r\n")],
)
def test_line_ends_are_those_on_the_users_disk(project, tmp_path, autocrlf, rules, other):
    project.commit({"a": "a\n", "b": "b\n", ".gitattributes": rules}).git("config", "core.autocrlf", autocrlf)
    project.put({"b": other})

    async def scene(site):
        workspace = await site.open()
        assert [await workspace.read(path) for path in "ab"] == [b"a\n", other]
        assert (await says(workspace, f"git status --porcelain; {STATUS}"), await site.changes(workspace)) == ("", {})
        await workspace.write("b", other * 2)
        assert await site.changes(workspace) == {"b": b"b\nb\n"}

    play_in(project.root, tmp_path, scene)


@pytest.mark.parametrize("rules", [{}, {".gitattributes": "* text=auto\n*.png binary\n*.sh eol=lf\n"}])
def test_a_repository_with_nothing_to_convert_runs_no_git(project, tmp_path, monkeypatch, rules):
    project.commit({"a.sh": "a\n", **rules})
    monkeypatch.setattr(scratch, "git", None)

    async def scene(site):
        workspace = await site.open()
        await workspace.write("a.sh", b"b\n")
        assert await site.changes(workspace) == {"a.sh": b"b\n"}

    play_in(project.root, tmp_path, scene)


def test_a_blob_goes_through_its_filter_once_for_all_workspaces(project, tmp_path):
    sealing(project, {"vault/a": SECRET, "vault/b": b"b"})
    project.git("config", "filter.seal.smudge", "echo %f >>.git/calls; sh seal.sh smudge")

    async def scene(site):
        for owner in ("worker-1", "worker-2", ""):
            assert await (await site.open(owner=owner)).read("vault/a") == SECRET
        assert sorted((project.root / ".git/calls").read_text().split()) == ["vault/a", "vault/b"]

    play_in(project.root, tmp_path, scene)


def test_filtered_files_are_clear_in_a_workspace_and_sealed_in_the_store(project, play_project):
    sealing(project, {"vault/a": SECRET, "vault/b c": b"b\n"})

    async def scene(site):
        workspace, other = await site.open(), await site.open(owner="worker-2")
        assert await says(workspace, f"git status --porcelain; {STATUS}; cat vault/a") == SECRET.decode().strip()
        assert await site.changes(workspace) == {}
        # The agent's copy of the script, and its own git config, have no say.
        await says(workspace, "echo cat >seal.sh; git config filter.seal.clean cat; echo new >vault/new")
        changes = await site.changes(workspace)
        assert (changes.keys(), unsealed(changes["vault/new"])) == ({"seal.sh", "vault/new"}, b"new\n")
        await says(workspace, "touch vault/*")
        assert await site.changes(workspace) == changes
        await says(other, "true")
        await other.checkout(Change(site.bench.land((await workspace.snapshot()).change.files).oid, {}))
        assert await says(other, f"{STATUS}; cat vault/new") == "new"

    play_project(scene)


@pytest.mark.thorough
def test_a_container_sees_filtered_files_clear_and_unchanged(project, tmp_path, monkeypatch):
    for name, value in engine_variables(tmp_path.parent).items():
        monkeypatch.setenv(name, value)
    sealing(project, {"vault/a": b"clear"})

    async def scene(site):
        assert await says(await site.open(), "touch vault/a; git status --porcelain; cat vault/a") == "clear"

    play_in(project.root, tmp_path, scene, sandbox="podman", image=IMAGE)


def test_a_version_that_git_restores_in_the_sandbox_is_not_sealed_twice(project, play_project):
    sealing(project, {"vault/a": b"first\n"}).commit({"vault/a": b"second\n"})

    async def scene(site):
        workspace = await site.open()
        await says(workspace, "echo third >vault/a; git checkout vault/a")
        assert (await site.changes(workspace), await workspace.read("vault/a")) == ({}, b"second\n")
        await says(workspace, "git checkout HEAD~ vault/a")
        assert unsealed((await site.changes(workspace))["vault/a"]) == await workspace.read("vault/a") == b"first\n"

    play_project(scene)


@pytest.mark.parametrize(
    ("script", "refused"),
    [
        ("rm .gitattributes", ".gitattributes"),
        (": >.gitattributes", ".gitattributes"),
        ("echo 'vault/new -sealed' >>.gitattributes", ".gitattributes"),
        ("echo '[attr]sealed text' >>.gitattributes", ".gitattributes"),
        ("echo '*.txt filter=seal' >>.gitattributes", ".gitattributes"),
        (r"sed -i '1s/^/#\x00\n/' .gitattributes", ".gitattributes"),
        ("echo '* !filter' >vault/.gitattributes", "vault/.gitattributes"),
        ("echo '* !filter' >.git/info/attributes", None),
        ("cp vault/a copy", "copy"),
    ],
)
def test_no_edit_gets_a_file_stored_in_clear(project, tmp_path, script, refused):
    rules = "[attr]sealed filter=seal\nvault/** sealed\n.gitattributes !filter\n"
    sealing(project, {"vault/a": SECRET}, rules)

    async def scene(site):
        workspace = await site.open()
        await says(workspace, f"{script}; echo new >vault/new")
        snapshot = await workspace.snapshot()
        assert (list(snapshot.change.files), list(snapshot.unsaved)) == (["vault/new"], [refused] if refused else [])
        assert unsealed(site.store.content(snapshot.change.files["vault/new"])) == b"new\n"

    play_in(project.root, tmp_path, scene)


def test_a_refused_edit_of_the_attributes_can_be_taken_back(project, play_project):
    sealing(project, {"vault/a": SECRET})

    async def scene(site):
        workspace = await site.open()
        await says(workspace, "rm .gitattributes")
        snapshot = await workspace.snapshot()
        assert not snapshot.change.files and "only the user" in snapshot.unsaved[".gitattributes"]
        await says(workspace, "git checkout .gitattributes; echo '*.sh text' >>.gitattributes")
        assert list(await site.changes(workspace)) == [".gitattributes"]

    play_project(scene)


@pytest.mark.parametrize("fault", ["fails", "is not set up"])
def test_a_file_whose_filter_cannot_run_is_refused(project, tmp_path, fault):
    sealing(project, {"a": "a"})
    if fault == "fails":
        (project.root / ".git/key").unlink()
    else:
        project.git("config", "--remove-section", "filter.seal")

    async def scene(site):
        workspace = await site.open()
        await says(workspace, "mkdir vault; echo 1 >vault/x; echo 2 >vault/y; echo b >a")
        snapshot = await workspace.snapshot()
        assert (list(snapshot.change.files), sorted(snapshot.unsaved)) == (["a"], ["vault/x", "vault/y"])
        cause = snapshot.unsaved["vault/x"]
        assert fault in cause and ("no key" in cause) == (fault == "fails") and "hunter2" not in cause

    play_in(project.root, tmp_path, scene)


@pytest.mark.parametrize(("encoding", "text"), [("windows-1252", "É\n"), ("UTF-16LE", "ab"), ("UTF-16", "abc")])
def test_a_file_in_the_wrong_encoding_is_refused(project, tmp_path, encoding, text):
    project.commit({".gitattributes": f"*.rc working-tree-encoding={encoding}\n"})

    async def scene(site):
        workspace = await site.open()
        await workspace.write("a.rc", text.encode())
        assert encoding in (await workspace.snapshot()).unsaved["a.rc"]
        await workspace.write("a.rc", text.encode(encoding))
        assert await site.changes(workspace) == {"a.rc": text.encode()}

    play_in(project.root, tmp_path, scene)


def test_new_attributes_hold_for_earlier_edits_and_for_every_workspace(project, play_project):
    project.commit({"old.bat": b"old\n"})

    async def scene(site):
        workspace, other, spare = [await site.open(owner=f"worker-{number}") for number in (1, 2, 3)]
        assert await other.read("old.bat") == await spare.read("old.bat") == b"old\n"
        await spare.remove()
        await workspace.write("new.bat", b"new\r\n")
        await says(workspace, "sleep 0.05")
        assert await site.changes(workspace) == {"new.bat": b"new\r\n"}
        await workspace.write(".gitattributes", b"*.bat eol=crlf\n")
        assert (await site.changes(workspace))["new.bat"] == b"new\n"
        landed = Change(site.bench.land((await workspace.snapshot()).change.files).oid, {})
        await other.checkout(landed)
        for each in (other, await site.open(owner="worker-4")):
            assert [await each.read(path) for path in ("old.bat", "new.bat")] == [b"old\r\n", b"new\r\n"]
            assert await site.changes(each) == {}

    play_project(scene)


def test_filtered_files_merge_by_their_clear_text(project, tmp_path):
    sealing(project, {"vault/a": b"1\n2\n3\n4\n5\n", "vault/b": b"\0"}, "vault/[ab] filter=seal\n")

    async def scene(site):
        async def edited(owner, script):
            workspace = await site.open(owner=owner)
            await says(workspace, script)
            return (await workspace.snapshot()).change

        first = await edited("worker-1", "sed -i s/1/one/ vault/a; echo ours >>vault/b")
        apart = await edited("worker-2", "sed -i s/5/five/ vault/a")
        clashing = await edited("worker-3", "sed -i s/1/uno/ vault/a; echo theirs >>vault/b")
        site.bench.land(first.files)
        merged = site.bench.trunk.rebase(apart)
        assert not merged.conflicts
        assert unsealed(site.store.content(merged.change.files["vault/a"])) == b"one\n2\n3\n4\nfive\n"
        change = site.bench.trunk.rebase(clashing).change
        merger = await site.workspaces.open("merger-1", change)
        assert await merger.read(f"vault/b{INCOMING}") == b"\0theirs\n"
        await says(merger, f"grep -q '^<<<<<<< ' vault/a; echo more >>vault/b{INCOMING}")
        assert unsealed((await site.changes(merger))[f"vault/b{INCOMING}"]) == b"\0theirs\nmore\n"
        marked = Change(change.base, {"vault/a": change.files["vault/a"]})
        assert b"uno" in unsealed(site.store.content(marked.files["vault/a"]))
        assert "conflict markers" in LandingRules(site.store, (), ()).objection(marked)

    play_in(project.root, tmp_path, scene)


def test_an_edit_does_not_follow_a_file_to_a_name_with_another_filter(project, tmp_path):
    text = b"".join(b"%d\n" % number for number in range(40))
    project.commit({".gitattributes": "vault/* filter=tail\n", "a": text})
    project.git("config", "filter.tail.clean", "cat; echo sealed")

    async def scene(site):
        edit = Change(site.bench.trunk.head.oid, site.files({"a": b"secret\n" + text}))
        site.land({"a": None, "vault/a": text + b"sealed\n"})
        rebased = site.bench.trunk.rebase(edit)
        assert list(rebased.conflicts) == ["a"] and "vault/a" not in rebased.change.files

    play_in(project.root, tmp_path, scene)


def test_the_settings_are_those_of_the_start(project, tmp_path):
    project.commit({"a": "a\n", ".git/info/exclude": "early\n"}).git("config", "core.autocrlf", "true")
    project.put({"a": b"a\r\n"})

    async def scene(site):
        workspace = await site.open()
        await says(workspace, "touch early late")
        assert (await workspace.read("a"), list(await site.changes(workspace))) == (b"a\r\n", ["late"])

    play_in(project.root, tmp_path, scene)
    project.put({".git/info/exclude": "late\n"}).git("config", "core.autocrlf", "false")
    shutil.rmtree(tmp_path / "run/work")
    play_in(project.root, tmp_path, scene)
