"""Background commands, in every sandbox and kind of workspace."""

import asyncio
import os
import re
import sys

import pytest

from shoal.core.errors import ToolError
from shoal.sandbox.process import jobs
from shoal.workspace import background
from tests.support.images import IMAGE, engine_variables
from tests.support.sandboxes import running, unique_sleep
from tests.support.variants import slow, slow_but
from tests.support.workspaces import allow_overlays, site_in

SERVER = f"{sys.executable} -m http.server --bind 127.0.0.1"


class Shell:
    def __init__(self, site, workspace, task="task"):
        self.site, self.workspace, self.task = site, workspace, task

    async def run(self, script, timeout=60, **more):
        return await self.workspace.run(script, timeout, 5000, task=self.task, **more)

    async def says(self, script):
        return (await self.run(script)).output.strip()

    async def start(self, script, timeout=60):
        """Its log, its input and its process."""
        told = (await self.run(script, timeout, background=True)).output
        return re.search(r"goes to (\S+)\. .* > (\S+)\. To end it: kill (\d+)", told).groups()

    async def hears(self, words, script=":"):
        async with asyncio.timeout(30):
            while words not in (told := await self.says(script)):
                await asyncio.sleep(0.02)
        return told


@pytest.fixture
def play(request, tmp_path, tmp_path_factory, monkeypatch):
    kind = getattr(request, "param", "bubblewrap")
    monkeypatch.setattr(background, "_FIRST_SECONDS", 0.05)
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    base = {"workspaces": kind} if kind == "overlay" else {"sandbox": kind}
    if kind == "overlay":
        allow_overlays(monkeypatch)
    if kind == "podman":
        base["image"] = IMAGE
        for name, value in engine_variables(tmp_path_factory.getbasetemp()).items():
            monkeypatch.setenv(name, value)

    def run(scene, files=None, **settings):
        async def main():
            async with site_in(tmp_path, **base, **settings) as site:
                workspace = await site.open(files or {"page": b"one"})
                try:
                    await scene(Shell(site, workspace))
                finally:
                    await workspace.remove()

        asyncio.run(main())

    return run


def on(*kinds):
    return pytest.mark.parametrize("play", slow_but(kinds[0], kinds), indirect=True)


@on("bubblewrap", "overlay", "none")
def test_a_later_command_reaches_a_server_that_sees_edits(play):
    async def scene(shell):
        log, _, pid = await shell.start(f"{SERVER} 0 &")
        port = re.search(r"port (\d+)", await shell.hears("port", f"cat {log}"))[1]
        fetch = f"curl -s 127.0.0.1:{port}/page"
        assert await shell.says(fetch) == "one"
        await shell.workspace.write("page", b"two")
        assert await shell.says(fetch) == "two"
        assert "exited with 143" in await shell.hears("Background command", f"kill {pid}")
        assert (await shell.run(fetch)).code == 7

    play(scene)


@on("bubblewrap", "none", "podman")
def test_one_is_fed_and_read_and_nothing_outlives_it(play):
    left, escaped, hidden = unique_sleep(), unique_sleep(), unique_sleep()

    async def scene(shell):
        log, feed, _ = await shell.start(f'env -i setsid -f {hidden}; read a; echo "got $a"; read b; exit 3')
        assert await shell.says(f"{left} & setsid -f {escaped}; cat; echo first > {feed}; echo sent") == "sent"
        assert running(hidden) and not running(left) and not running(escaped)
        await shell.hears("got first", f"cat {log}")
        told = await shell.says(f"echo > {feed}; sleep 0.1")
        assert "exited with 3. Its output:\ngot first\n]" in (told or await shell.hears("exited"))
        assert not running(hidden)
        assert await shell.says("echo alone") == "alone"

    play(scene)


def test_a_command_beside_one_behaves_as_it_would_alone(play):
    scripts = ["echo a; echo b >/dev/stderr; exit 7", "trap 'kill 0' EXIT", "kill -INT $$", "pwd; nothing", "seq 99999"]
    scripts.append("yes | head -1; echo ${PIPESTATUS[0]}")

    async def scene(shell):
        async def outcomes():
            ended = [await shell.run(each) for each in scripts]
            return [(each.code, re.sub(r"\w+\.txt|Terminated\n", "", each.output)) for each in ended]

        alone = await outcomes()
        await shell.start(server := unique_sleep())
        assert await outcomes() == alone
        assert (await shell.run("sleep 60", 0.1)).killed == "ran past its 0.1 s time limit"
        assert running(server)

    play(scene)


@pytest.mark.slow
def test_time_output_count_and_processes_are_limited(play, monkeypatch):
    monkeypatch.setattr(background, "MOST_RUNNING", 2)
    monkeypatch.setattr(jobs, "MAX_OUTPUT", 10_000)

    async def scene(shell):
        await shell.start("sleep 60", timeout=0.5)
        await shell.hears("ran past its 0.5 s time limit")
        await shell.start(first := unique_sleep())
        log, feed, _ = await shell.start("read; yes")
        with pytest.raises(ToolError, match=f"At most 2 .*{first}"):
            await shell.start("sleep 60")
        await shell.hears("printed more than its limit", f"[ -p {feed} ] && echo 1<> {feed}")
        assert await shell.says(f"wc -c < {log}") == "10000"
        assert "limit of 30 processes" in (await shell.run("for _ in {1..40}; do sleep 60 & done; wait")).killed
        assert not running(first)

    play(scene, limits={"processes": 30})


def test_one_that_ends_at_once_is_reported_as_any_command(play, monkeypatch):
    monkeypatch.setattr(background, "_FIRST_SECONDS", 30)

    async def scene(shell):
        ended = await shell.run("echo no; exit 2", background=True)
        assert (ended.code, ended.output) == (2, "no\n")

    play(scene)


@pytest.mark.slow
def test_a_command_that_stops_its_attendant_still_ends(play, monkeypatch):
    async def scene(shell):
        await shell.start(server := unique_sleep())
        monkeypatch.setattr(jobs, "_SECONDS_TO_ANSWER", 0.5)
        assert (await shell.run("kill -STOP $PPID", 0.1)).killed
        assert not running(server)

    play(scene)


def test_ending_them_names_only_what_commands_changed_and_spares_other_tasks(play):
    async def scene(shell):
        await shell.says("echo > earlier")
        await shell.start("echo half > made; " + (own := unique_sleep()))
        await Shell(shell.site, shell.workspace, "other").start(others := unique_sleep())
        await shell.hears("half", "cat made")
        await shell.workspace.write("page", b"by hand")
        files = (await shell.workspace.snapshot()).change.files
        landed = shell.site.land({"landed": b""})
        await shell.workspace.checkout(type(landed)(landed.base, files))
        assert await shell.workspace.end_background("task") == ["made"]
        assert running(others) and not running(own)
        assert await shell.workspace.end_background("task") == []
        assert "was ended, because your work" in await shell.says(":")

    play(scene)


@pytest.mark.parametrize(("ending", "doubted"), [("kill -9 $$", ["made"]), slow("exit 3", ["made"]), ("exit 0", [])])
def test_the_files_of_one_that_failed_unnoticed_are_named_once(play, ending, doubted):
    async def scene(shell):
        await shell.start(f"until [ -e $TMPDIR/go ]; do sleep 0.02; done; echo half > made; {ending}")
        await shell.workspace.write(f"{shell.workspace.scratch}/go", b"")
        await shell.workspace._commands.idle.wait()
        assert await shell.workspace.end_background("task") == doubted
        assert await shell.workspace.end_background("task") == []

    play(scene)


@on("overlay")
def test_an_overlay_keeps_all_its_files_when_it_becomes_plain(play):
    files = {"a/gone": b"1", "a/kept": b"2", "b/old": b"3", "c": b"4", "d/e": b"5", ".gitignore": b"*.o\n"}

    async def scene(shell):
        await shell.says("rm -r a/gone b c d; mkdir b; echo 6 > b/new; echo 7 > x.o; ln -s /etc d; git commit -qam Own")
        look = "find . -path ./.git -prune -o -print | sort; cat a/kept x.o; git log --format=%s; git status --short"
        before = await shell.says(look), await shell.site.changes(shell.workspace)
        await shell.start("sleep 60")
        assert (await shell.says(look), await shell.site.changes(shell.workspace)) == before
        await shell.says("rm a/kept")
        assert await shell.site.changes(shell.workspace) == before[1] | {"a/kept": None}

    play(scene, files)


def test_they_share_one_set_of_services_and_hear_of_one_that_failed(play):
    services = {
        "store": {"command": "touch {data}/up", "ready": "test -e {data}/up", "env": {"STORE": "{data}"}},
        "web": {"command": "test ! -e broken", "ready": "test ! -e broken"},
    }

    async def scene(shell):
        await shell.start("echo row > $STORE/table; sleep 60")
        await shell.hears("row", "cat $STORE/table")
        await shell.workspace.end_background("task")
        await shell.says("touch broken")
        await shell.start("sleep 60")
        assert "[The service web exited with 1" in await shell.says(":")

    play(scene, services=services)


def test_setup_does_not_wait_for_them(play):
    async def scene(shell):
        await shell.start(server := unique_sleep())
        await shell.workspace.write("package.json", b"{}")
        told = await shell.says(":")
        assert "setup ran again" in told and "was ended, because setup" in told and not running(server)

    play(scene, setup=":")


def test_they_are_refused_where_they_would_keep_the_judge_waiting(play, monkeypatch):
    monkeypatch.setattr("shoal.sandbox.resources.machine.Machine.physical_cores", lambda _: [frozenset({0})])

    async def scene(shell):
        with pytest.raises(ToolError, match="need the whole machine"):
            await shell.start("sleep 60")
        assert await shell.says("echo fine") == "fine"

    play(scene, resources={"score": {"cores": 1}})
