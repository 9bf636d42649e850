"""What git ignores is left out of a change, unless the agent keeps it."""

from pathlib import Path

import pytest

from shoal.core.work import Change
from shoal.workspace.checkout.forced import indexed_paths
from tests.support.filters import play_in
from tests.support.workspaces import says


@pytest.mark.parametrize("place", ["default", "xdg", "setting", "worktree"])
def test_every_ignore_source_counts_in_git_s_order(project, tmp_path, monkeypatch, place):
    project.commit({".gitignore": "!c.log\n", ".git/info/exclude": "out/\r\n!b.log"})
    users, checkout = Path.home() / ".config/git/ignore", project.root
    if place == "xdg":
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
        users = tmp_path / "xdg/git/ignore"
    elif place == "setting":
        users = Path.home() / "mine"
        project.git("config", "--global", "core.excludesFile", "~/mine")
    elif place == "worktree":
        project.git("worktree", "add", "-q", str(checkout := tmp_path / "linked"))
    users.parent.mkdir(parents=True, exist_ok=True)
    users.write_bytes(b"\xef\xbb\xbftags\n*.log")

    async def scene(site):
        workspace = await site.open()
        status = await says(workspace, "mkdir out; touch tags out/x a.log b.log c.log; git status --porcelain")
        assert status.split()[1::2] == sorted(await site.changes(workspace)) == ["b.log", "c.log"]

    play_in(checkout, tmp_path, scene)


def test_a_file_that_is_added_by_force_is_kept_wherever_the_change_goes(play):
    async def scene(site):
        workspace = await site.open({".gitignore": b"lib/\n"})
        await workspace.write("web/lib/util.js", b"1")
        await workspace.write("web/lib/notes", b"1")
        assert (await workspace.snapshot()).ignored == ["web/lib/notes", "web/lib/util.js"]
        await says(workspace, "git add -f web/lib/util.js")
        assert await site.changes(workspace) == {"web/lib/util.js": b"1"}
        assert (await workspace.snapshot()).ignored == ["web/lib/notes"]
        change = Change(site.land({"other": b""}).base, (await workspace.snapshot()).change.files)
        await workspace.checkout(change)
        for each in (workspace, await site.workspaces.open("worker-2", change)):
            await says(each, "printf 2 >web/lib/util.js")
            assert await site.changes(each) == {"web/lib/util.js": b"2"}
            await each.write("web/lib/util.js", b"3")
            assert await site.changes(each) == {"web/lib/util.js": b"3"}

    play(scene)


def test_only_force_keeps_a_file_and_it_can_be_undone(play):
    async def scene(site):
        workspace = await site.open({".gitignore": b"*.log\n"})
        await says(workspace, "touch a.log junk; git add -A; git add -f a.log; git commit -qm mine")
        assert sorted(await site.changes(workspace)) == ["a.log", "junk"]
        await says(workspace, "echo junk >>.gitignore; git rm -q --cached a.log")
        assert list(await site.changes(workspace)) == [".gitignore"]

    play(scene)


def test_sources_are_reported_and_what_tools_make_is_not(play):
    async def scene(site):
        workspace = await site.open({".gitignore": b"lib/\nbuild/\nlocal_*\n", "src/index.ts": b""})
        made = "lib/util.js lib/index.js lib/index.d.ts lib/a.o build/main.c local_settings.py node_modules/x.js"
        await says(workspace, f"mkdir -p build node_modules; touch {made}")
        assert (await workspace.snapshot()).ignored == ["lib/util.js", "local_settings.py"]

    play(scene, setup="mkdir lib; touch lib/by_setup.js")


@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_every_version_of_the_index_is_read(project, version):
    names = ["a", "d/" + "long" * 50, "d/x", "é"]
    project.commit(dict.fromkeys(names, "")).git("update-index", "--index-version", version)
    if version != "2":
        project.git("update-index", "--skip-worktree", "a")
    index = (project.root / ".git/index").read_bytes()
    assert (index[7], indexed_paths(index)) == (int(version), names)
    assert indexed_paths(index[:100]) == indexed_paths(b"") == []
