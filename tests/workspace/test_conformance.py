"""What every kind of workspace must do alike."""

import asyncio

import pytest

from shoal.core.errors import ToolError
from shoal.core.work import EXECUTABLE, SUBMODULE, SYMLINK, Change, Entry
from shoal.workspace.checkout import scan
from tests.support.sandboxes import put, until
from tests.support.workspaces import says

START = {"a.txt": b"a", "src/b.txt": b"b", "src/deep/c.txt": b"c", "run.sh": (EXECUTABLE, b"true")}
LISTING = "find . -path ./.git -prune -o -printf '%p %y %m\\n' -type f -exec md5sum {} + | sort"


@pytest.fixture
def looked_at(monkeypatch):
    """The inode of each file whose status a scan takes."""
    inodes, stamp_of = set(), scan.stamp_of
    monkeypatch.setattr(scan, "stamp_of", lambda status: inodes.add(status.st_ino) or stamp_of(status))
    return inodes


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("touch a.txt; git status; git log", {}),
        ("printf x >a.txt; rm src/b.txt", {"a.txt": b"x", "src/b.txt": None}),
        ("rm -r src; mkdir -p src/deep; printf b >src/b.txt", {"src/deep/c.txt": None}),
        ("mv src/deep far", {"src/deep/c.txt": None, "far/c.txt": b"c"}),
        ("rm -r src; ln -s /etc src", {"src": b"/etc", "src/b.txt": None, "src/deep/c.txt": None}),
        ("rm a.txt; mkdir a.txt; printf x >a.txt/x.pyc", {"a.txt": None}),
        ("chmod +x a.txt", {"a.txt": b"a"}),
        ("rm a.txt; mkfifo a.txt", {"a.txt": None}),
    ],
)
def test_a_command_s_work_is_the_change(play, script, expected):
    async def scene(site):
        workspace = await site.open(START)
        await says(workspace, script)
        assert await site.changes(workspace) == expected

    play(scene)


def test_nothing_is_made_until_files_are_touched(play):
    async def scene(site):
        workspace = await site.open(START)
        later = site.land({"a.txt": b"later"})
        await workspace.checkout(later)
        assert await workspace.read(await workspace.keep_text("notes")) == b"notes"
        assert (await workspace.snapshot()).change == later
        assert site.on_disk() == []
        assert await workspace.read("a.txt") == b"later"

    play(scene)


def test_only_a_command_makes_a_save_look_around(play, looked_at):
    async def scene(site):
        workspace = await site.open(START)
        await says(workspace, "printf x >a.txt")
        await workspace.snapshot()
        looked_at.clear()
        await workspace.snapshot()
        await workspace.checkout(Change(site.land({"src/b.txt": b"new"}).base, site.files({"a.txt": b"x"})))
        await workspace.snapshot()
        assert not looked_at
        await workspace.write("src/b.txt", b"NEW")
        assert await site.changes(workspace) == {"a.txt": b"x", "src/b.txt": b"NEW"}
        assert len(looked_at) <= 1

    play(scene)


def test_ignore_rules_hold_for_writes_and_can_change(play):
    async def scene(site):
        workspace = await site.open({".gitignore": b"*.log\nout/", "out/kept": b"", "src/.gitignore": b"*.o"})
        for path in ("x.log", "out/new", "out/kept", "src/x.o", "x.o"):
            await workspace.write(path, b"1")
        expected = {"out/kept": b"1", "x.o": b"1"}
        assert await site.changes(workspace) == expected
        await workspace.write(".gitignore", b"out/\n/x.o")
        assert await site.changes(workspace) == {"out/kept": b"1", "x.log": b"1", ".gitignore": b"out/\n/x.o"}
        await workspace.checkout(Change(site.land({"src/.gitignore": None}).base, {}))
        assert await site.changes(workspace) == {"src/x.o": b"1", "x.o": b"1"}

    play(scene)


def test_a_write_through_a_hard_link_changes_both_files(play):
    async def scene(site):
        workspace = await site.open(START)
        await says(workspace, "ln a.txt twin; sleep 0.05")
        await workspace.snapshot()
        await workspace.write("twin", b"x")
        assert await site.changes(workspace) == {"a.txt": b"x", "twin": b"x"}

    play(scene)


def test_no_symlink_is_followed(play, tmp_path):
    outside = put(tmp_path / "outside/b.txt", "mine").parent

    async def scene(site):
        links = {"landed": (SYMLINK, bytes(outside)), "file": (SYMLINK, bytes(outside / "b.txt"))}
        workspace = await site.open(START | links)
        await says(workspace, f"rm -r src; ln -s {outside} src; ln -s {outside} __pycache__")
        for path in ("landed/b.txt", "file", "src/b.txt", "__pycache__/b.txt"):
            with pytest.raises(ToolError, match="symlink"):
                await workspace.read(path)
            with pytest.raises(ToolError, match="symlink"):
                await workspace.write(path, b"theirs")
        await workspace.checkout(site.land({"src/b.txt": None, "src/new": b"n", "landed": None, "landed/b.txt": b"n"}))
        assert await says(workspace, "cat src/new landed/b.txt") == "nn"
        await workspace.remove()
        await says(await site.open(owner="worker-2"), "true")

    play(scene)
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("b.txt", "mine")]


def test_what_cannot_be_saved_is_named_and_not_deleted(play):
    async def scene(site):
        workspace = await site.open(START)
        await says(workspace, "head -c 2000 /dev/zero >a.txt")
        await workspace.snapshot()
        await workspace.write("new", b"n")
        snapshot = await workspace.snapshot()
        assert (list(snapshot.change.files), list(snapshot.unsaved)) == (["new"], ["a.txt"])
        await workspace.write("a.txt", b"small")
        assert await site.changes(workspace) == {"new": b"n", "a.txt": b"small"}

    play(scene, limits={"file_size": 1000})


def test_shares_submodules_and_setup_are_no_change(play, tmp_path):
    put(tmp_path / "repo/src/deep/data/x", "shared")

    async def scene(site):
        site.bench.land({"vendor/lib": Entry(SUBMODULE, "1" * 40)})
        workspace = await site.open(START)
        assert await says(workspace, "cat src/deep/data/x made; touch vendor/lib/x") == "sharedmade"
        assert await site.changes(workspace) == {}

    play(scene, shared=["src/deep/data"], setup="printf made >made")


def test_git_sees_the_base_and_need_not_read_the_files(play):
    async def scene(site):
        start = site.land(START | {"src.txt": b"", "ü": (SYMLINK, b"a.txt")})
        workspace = await site.workspaces.open("worker-1", Change(start.base, site.files({"a.txt": b"x", "new": b""})))
        # Unlike `git status`, this believes the index's record of each file's status.
        assert await says(workspace, "git diff-files --name-only; git fsck --no-dangling 2>&1") == "a.txt"
        assert await says(workspace, "printf B >src/b.txt; git status -s") == "M a.txt\n M src/b.txt\n?? new"
        await workspace.snapshot()
        await workspace.checkout(later := site.land({"run.sh": None}))
        assert await says(workspace, "git status -s; git rev-parse HEAD") == later.base

    play(scene)


def test_the_next_agent_finds_nothing_of_the_last(play):
    async def scene(site):
        first = await site.open(START | {"same/d.txt": b"d", "same/e.txt": b"e"})
        await says(first, "printf x >a.txt; printf x >saved; git add -A; git commit -qm mine; git branch mine")
        await first.snapshot()
        await says(first, "mkdir -p empty node_modules/x; touch x.pyc; chmod 600 run.sh; chmod 500 src/deep")
        await says(first, "printf B >src/b.txt; touch -d 2001-01-01 same/e.txt /tmp/note")
        await first.remove()
        second, fresh = await site.open({"later": b"l"}, owner="worker-2"), await site.open(owner="")
        script = f"{LISTING}; git branch; git status -s; git count-objects; find . ! -newermt 2002-01-01; ls /tmp/note"
        assert await says(second, f"{script}; true") == await says(fresh, f"{script}; true")
        assert await site.changes(second) == {}

    play(scene)


def test_a_shared_workspace_is_saved_while_a_command_runs(play):
    async def scene(site):
        workspace = await site.open(START, shared=True)
        waiting = asyncio.create_task(
            says(workspace, "printf x >a.txt; touch ready; until [ -e go ]; do sleep .1; done")
        )
        await until(lambda: site.on_disk("*/files/ready"))
        assert await site.changes(workspace) == {"a.txt": b"x", "ready": b""}
        await says(workspace, "touch go")
        await waiting

    play(scene)


def test_commands_at_once_lose_no_write(play):
    async def scene(site):
        workspace = await site.open(START)
        await asyncio.gather(*(says(workspace, "printf x >>a.txt") for _ in range(4)))
        assert await site.changes(workspace) == {"a.txt": b"axxxx"}

    play(scene)


def test_a_large_step_is_saved_whole(play):
    async def scene(site):
        workspace = await site.open(START)
        await says(workspace, "rm a.txt; touch f{1..500}")
        assert await site.changes(workspace) == {"a.txt": None} | {f"f{n}": b"" for n in range(1, 501)}
        await workspace.checkout(Change(site.bench.trunk.head.oid, {}))
        assert (await says(workspace, "ls")).split() == ["a.txt", "run.sh", "src"]

    play(scene)


def test_an_edit_that_a_cancelled_snapshot_found_is_in_the_next(play, monkeypatch):
    monkeypatch.setattr("shoal.workspace.checkout.edits.FEW_FILES", -1)  # So that the scan runs in a thread.

    async def scene(site):
        workspace = await site.open(START)
        await says(workspace, "printf x >a.txt")
        looking = asyncio.create_task(workspace.snapshot())
        await asyncio.sleep(0)
        looking.cancel()
        with pytest.raises(asyncio.CancelledError):
            await looking
        assert await site.changes(workspace) == {"a.txt": b"x"}

    play(scene)
