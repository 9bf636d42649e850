"""What every sandbox must do."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from shoal.core.errors import RunError, ToolError, UsageError
from shoal.sandbox.base import Exit, Mount
from shoal.sandbox.process import runner
from shoal.workspace.case_runner import CaseRunner, Inputs, Observation
from tests.support.sandboxes import Bench, program, put, running, unique_sleep, until

HOST_TOOLCHAINS = ("test_shared_paths_appear", "test_an_editable", "test_a_path_entry", "test_only_allowed")
NOT_FOR_CONTAINERS = (*HOST_TOOLCHAINS, "test_each_running_command", "test_memory_is_summed", "test_reserved_and")
"""The last two need Python, which the image lacks."""


@pytest.fixture(params=["bubblewrap", "none", "podman"])
def bench(request, tmp_path):
    if request.param == "podman" and request.node.name.startswith(NOT_FOR_CONTAINERS):
        pytest.skip("It is about the host's toolchains or processes.")
    return Bench(tmp_path, request.param)


def test_output_keeps_its_order_and_replaces_the_last(bench):
    put(bench.output, "stale")
    script = "echo one; echo two >&2; echo three >/dev/stderr; echo four >/dev/stdout; exit 7"
    assert bench.run(script) == (Exit(7), "one\ntwo\nthree\nfour\n")


def test_output_is_not_altered(bench):
    asyncio.run(bench.start(r"printf '\0\377\r\n'"))
    assert bench.output.read_bytes() == b"\0\xff\r\n"


def test_a_signal_is_reported_as_a_shell_would(bench):
    assert bench.run("kill -TERM $$")[0] == Exit(143)


def test_a_command_that_signals_its_group_spares_shoal(bench):
    assert bench.run("trap 'kill 0' EXIT; echo done")[1].startswith("done\n")


def test_stdin_is_empty_and_pipes_break_as_usual(bench):
    assert bench.says("cat; read line; echo $?; yes | head -1; echo ${PIPESTATUS[0]}") == "1\ny\n141"


def test_a_script_can_be_megabytes_long(bench):
    text = "é $HOME `x` \\ line\n" * 150_000
    bench.says(f"cat >big <<'END'\n{text}END\n")
    assert (bench.workspace / "big").read_text() == text


@pytest.mark.parametrize("more", [{"script": "echo \0"}, {"script": ":", "env": {"A": "b\0--share-net"}}])
def test_a_nul_is_refused(bench, more):
    with pytest.raises(ToolError, match="NUL"):
        bench.run(**more)


def test_it_starts_in_the_subfolder(bench):
    (bench.workspace / "it's a $folder").mkdir()
    assert bench.says("pwd; echo hi >file", subfolder="it's a $folder") == str(bench.root / "it's a $folder")
    assert (bench.workspace / "it's a $folder/file").read_text() == "hi\n"


@pytest.mark.parametrize("subfolder", ["gone", "link", "file"])
def test_a_subfolder_that_is_no_folder_fails_the_command(bench, subfolder):
    (bench.workspace / "link").symlink_to("/usr")
    put(bench.workspace / "file")
    ended, output = bench.run("echo ran", subfolder=subfolder)
    assert ended == Exit(1)
    assert output == f"Commands start in {subfolder}, which is missing or is no longer a plain folder.\n"


def test_scratch_and_home_last_between_commands(bench):
    bench.says("echo a >$TMPDIR/a; echo b >~/b")
    assert bench.says("cat $TMPDIR/a ~/b") == "a\nb"
    assert (bench.scratch / "a").read_text() == "a\n"
    assert not (bench.home / "b").exists()


def test_a_command_cannot_lock_the_next_one_out(bench):
    bench.says("rm -r ~; ln -s /usr ~; chmod 0 . $TMPDIR")
    assert bench.says("touch file ~/file && echo fine") == "fine"


@pytest.mark.parametrize("target", ["/shoal/report", "/tmp/report"])
def test_extra_mounts_are_where_seen_at_says(bench, target):
    report = Mount(put(bench.state / "report/in", "given").parent, Path(target), writable=True)
    seen = bench.open().seen_at(report)
    assert bench.says(f"cat {seen}/in; echo made >{seen}/out", mounts=[report]) == "given"
    assert (report.source / "out").read_text() == "made\n"


def test_only_allowed_variables_pass(bench):
    bench.environ |= dict.fromkeys(["OPENAI_API_KEY", "UNLISTED", "LC_KEY", "LC_MODEL", "BASH_ENV"], "canary")
    bench.environ |= {"WANTED": "yes", "LC_TIME": "C"}
    models = {"m": {"id": "openai:m", "api_key_env": "LC_MODEL"}}
    bench.open(env=["WANTED", "UNSET"], secret_names=["LC_KEY"], models=models)
    output = bench.says("env", env={"PAGER": "mine"})
    assert "canary" not in output
    assert {"WANTED=yes", "LC_TIME=C", "PAGER=mine", "GIT_EDITOR=true", "TERM=dumb"} <= set(output.splitlines())
    assert "NO_COLOR" not in output


@pytest.mark.parametrize("name", ["ANTHROPIC_API_KEY", "HF_TOKEN", "MY_KEY", "A=canary"])
def test_env_cannot_name_a_key_or_hold_a_value(bench, name):
    with pytest.raises(UsageError, match=name.partition("=")[0]) as refusal:
        bench.open(env=[name], secret_names=["MY_KEY"])
    assert "canary" not in str(refusal.value)


def test_git_commits_with_no_identity_configured(bench):
    assert bench.says("git init -q -b main; touch a; git add a; git commit -qm first; git log --format=%an") == "Shoal"


def test_shared_paths_appear_and_their_programs_come_first(bench):
    program(bench.checkout / ".venv/bin/git", "echo top venv")
    program(bench.checkout / "web/.venv/bin/git", "echo web venv")
    program(bench.checkout / "web/node_modules/.bin/lint", "echo linted")
    put(bench.checkout / "data/local.ini", "setting\n")
    put(bench.checkout / "vendor/lib/code", "submodule\n")
    (bench.workspace / "vendor/lib").mkdir(parents=True)
    bench.open(shared=[".venv", "web/.venv", "web/node_modules", "data/local.ini", "vendor/lib", "missing"])
    assert bench.says("git; lint; cat data/local.ini vendor/lib/code") == "top venv\nlinted\nsetting\nsubmodule"
    assert bench.says("git", subfolder="web") == "web venv"


def test_shares_survive_a_change_of_sandbox(bench):
    put(bench.checkout / "deps/a", "a")
    put(bench.checkout / "b", "b")
    for kind in (bench.kind, "none", "bubblewrap", "none"):
        bench.kind = kind
        bench.open(shared=["deps", "b"])
        assert bench.says("cat deps/a b") == "ab"


@pytest.mark.parametrize("replaced", ["web", "web/deps", "web/settings"])
@pytest.mark.parametrize("prefix", ["", "/oldroot"])  # bwrap has the host's files at /oldroot while it mounts
def test_a_symlink_in_place_of_a_share_is_not_followed(bench, replaced, prefix):
    put(bench.checkout / "web/deps/file")
    put(bench.checkout / "web/settings")
    outside = bench.top / "outside"
    outside.mkdir()
    target = f"{prefix}{outside}" + ("" if replaced == "web" else "/new")
    (bench.workspace / replaced).parent.mkdir(exist_ok=True)
    (bench.workspace / replaced).symlink_to(target)
    bench.open(shared=["web/deps", "web/settings"])
    assert bench.says(f"readlink {replaced}") == target
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("path", ["../other", "/usr", ".", ".git", "a/../.."])
def test_a_share_must_lie_inside_the_repository(bench, path):
    with pytest.raises(UsageError, match="cannot be shared"):
        bench.open(shared=[path])


def test_an_editable_install_means_the_workspace(bench):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bench.checkout / ".venv"], check=True)
    put(next(bench.checkout.glob(".venv/lib/*/site-packages")) / "mine.pth", str(bench.checkout / "src"))
    put(bench.checkout / "src/mine.py", "print('checkout')")
    put(bench.workspace / "src/mine.py", "print('workspace')")
    bench.environ["PATH"] = "/usr/bin:/bin"
    bench.open(shared=[".venv"])
    assert bench.says("python -c 'import mine, sys; print(sys.prefix)'") == f"workspace\n{bench.root}/.venv"


def test_a_path_entry_in_the_checkout_means_the_workspace(bench):
    program(bench.checkout / "bin/tool", "echo checkout")
    program(bench.workspace / "bin/tool", "echo workspace")
    bench.on_path(bench.checkout / "bin")
    assert bench.says("tool") == "workspace"


def test_the_time_limit_keeps_what_was_printed(bench):
    sleep = unique_sleep()
    ended, output = bench.run(f"trap '' TERM; echo begun; setsid {sleep} & {sleep}", timeout=2)
    assert (ended, output) == (Exit(137, "ran past its 2 s time limit"), "begun\n")
    assert running(sleep) == []


def test_memory_is_summed_over_processes(bench):
    bench.open(limits={"memory": "100MiB"})
    hold = """python -c 'import time; data = b"x" * 40_000_000; time.sleep({})'"""
    bench.says(hold.format(0.4))
    ended, _ = bench.run(f"for i in 1 2 3; do (setsid {hold.format(30)} &); done; sleep 30")
    assert ended == Exit(137, "used more than its memory limit of 100.0 MiB")


def test_reserved_and_shared_memory_is_not_overcounted(bench):
    bench.open(limits={"memory": "100MiB"})
    code = "import mmap, os, time; room = mmap.mmap(-1, 2**31); data = b'x' * 50_000_000; os.fork(); os.fork()"
    assert bench.run(f'python -c "{code}; time.sleep(0.7)"') == (Exit(0), "")


def test_processes_are_counted_even_when_detached(bench):
    bench.open(limits={"processes": 12})
    sleep = unique_sleep()
    bench.says("for i in 1 2 3 4 5; do sleep 0.3 & done; wait")
    ended, _ = bench.run(f"for i in $(seq 20); do (setsid {sleep} &); done; sleep 30")
    assert ended == Exit(137, "ran more than its limit of 12 processes at once")
    assert running(sleep) == []


def test_shared_memory_counts(bench):
    if bench.kind == "none":
        pytest.skip("/dev/shm is the machine's.")
    bench.open(limits={"memory": "20MiB"})
    ended, _ = bench.run("head -c 30000000 /dev/zero >/dev/shm/big; sleep 30")
    assert ended == Exit(137, "used more than its memory limit of 20.0 MiB")


def test_a_case_has_its_own_three_streams(bench):
    if bench.kind == "none":
        pytest.skip("It is covered by the tests of cases.")
    stage = CaseRunner(bench.open(), bench.workspace, "", bench.scratch, bench.state)
    seen = asyncio.run(stage.observe("", "bash -c 'cat; echo err >&2; exit 3'", Inputs([], b"in" * 20_000, {}, {}), 30))
    assert seen == Observation(3, b"in" * 20_000, b"err\n", {}, "")


def test_a_port_leads_to_its_socket(bench):
    async def scenario():
        def greet(_, writer):
            writer.write(b"hello\n")
            writer.close()

        async with await asyncio.start_unix_server(greet, path := bench.top / "s"):
            assert await bench.start("head -1 </dev/tcp/127.0.0.1/${URL##*:}", ports={"URL": path}) == Exit(0)

    asyncio.run(scenario())
    assert bench.output.read_text() == "hello\n"


def test_output_is_capped(bench, monkeypatch):
    monkeypatch.setattr(runner, "MAX_OUTPUT", 2_000_000)
    assert bench.run("head -c 2000000 /dev/zero")[0] == Exit(0)
    assert bench.run("head -c 50000000 /dev/zero; sleep 30")[0] == Exit(137, "printed more than its limit of 2 MB")
    assert bench.output.stat().st_size == 2_000_000


def test_a_full_disk_stops_the_run(bench):
    with pytest.raises(RunError, match="No space left"):
        bench.run("echo text; sleep 30", output=Path("/dev/full"))


def detach(sleep):
    return f"{sleep} & setsid {sleep} & (nohup setsid {sleep} >/dev/null 2>&1 &)"


def test_nothing_outlives_the_command(bench):
    sleep = unique_sleep()

    async def scenario():
        command = asyncio.create_task(bench.start(f"{detach(sleep)}; until [ -e go ]; do sleep 0.02; done"))
        await until(lambda: len(running(sleep)) == 3)
        put(bench.workspace / "go")
        assert await command == Exit(0)
        assert running(sleep) == []

    asyncio.run(scenario())


@pytest.mark.parametrize("cancels", [1, 2])
def test_nothing_outlives_a_cancelled_command(bench, cancels):
    sleep = unique_sleep()

    async def scenario():
        command = asyncio.create_task(bench.start(f"{detach(sleep)}; sleep 60"))
        await until(lambda: len(running(sleep)) == 3)
        for _ in range(cancels):
            command.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await command
        if cancels > 1:  # the second one cuts short the wait, but not the killing
            await until(lambda: not running(sleep))
        assert running(sleep) == []

    asyncio.run(scenario())


def test_a_command_can_be_cancelled_while_it_starts(bench):
    sleep = unique_sleep()

    async def scenario():
        for milliseconds in range(0, 40, 4):
            command = asyncio.create_task(bench.start(f"{detach(sleep)}; sleep 60"))
            await asyncio.sleep(milliseconds / 1000)
            command.cancel()
            await asyncio.wait([command])
        await bench.start(":")
        assert running(sleep) == []

    asyncio.run(scenario())


def test_nothing_outlives_a_killed_shoal_and_nothing_else_dies(bench):
    sleep = unique_sleep()
    code = "import pathlib, sys; from tests.support.sandboxes import Bench; "
    code += "Bench(pathlib.Path(sys.argv[1]), sys.argv[2]).run(sys.argv[3])"
    bench.open()  # This skips the test if the sandbox is missing, which the other process cannot do.
    argv = [sys.executable, "-c", code, bench.top / "other", bench.kind, f"{detach(sleep)}; sleep 60"]
    with subprocess.Popen(sleep.split()) as namesake, subprocess.Popen(argv, cwd=Path(__file__).parents[2]) as shoal:
        try:
            asyncio.run(until(lambda: len(running(sleep)) == 4))
            shoal.kill()
            asyncio.run(until(lambda: running(sleep) == [namesake.pid]))
            assert namesake.poll() is None
        finally:
            shoal.kill()
            namesake.kill()


def test_each_running_command_takes_one_descriptor_and_no_thread(bench):
    sleep = unique_sleep()
    bench.open()

    async def scenario():
        descriptors, threads = len(os.listdir("/proc/self/fd")), threading.active_count()
        commands = [asyncio.create_task(bench.start(sleep, output=bench.state / f"out{n}")) for n in range(12)]
        await until(lambda: len(running(sleep)) == 12)
        assert len(os.listdir("/proc/self/fd")) <= descriptors + 12
        assert threading.active_count() <= threads
        for command in commands:
            command.cancel()
        await asyncio.wait(commands)
        assert len(os.listdir("/proc/self/fd")) <= descriptors

    asyncio.run(scenario())
