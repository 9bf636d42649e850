"""What only containers have. test_sandbox.py holds what they share with the other sandboxes."""

import asyncio
import io
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from shoal.config.schema.run import Config
from shoal.core.errors import RunError, UsageError
from shoal.sandbox.base import Exit
from shoal.sandbox.container.cleanup import claim
from shoal.sandbox.container.runtime import find_engine
from shoal.sandbox.factory import require_overlays
from shoal.sandbox.process.watchdog import children_of
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.stored.cleaning import clean_run
from shoal.workspace.reference.program import Reference
from tests.support.images import IMAGE, engine_variables
from tests.support.project import Project, bash, steps, wait_until
from tests.support.sandboxes import Bench, program, put, running, unique_sleep, until
from tests.support.variants import thorough


def podman(bench, *arguments):
    return subprocess.run(["podman", *arguments], env=bench.environ, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("docker", {}, "needs an image"),
        ("docker", {"image": "any", "hide": ["python:six"]}, "cannot search an image"),
        ("bubblewrap", {"image": "any"}, "mean nothing"),
        ("podman", {"image": "localhost/absent"}, "cannot find the image localhost/absent"),
        ("podman", {"container_options": ["--entrypoint=/missing"]}, "cannot run bash"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, kind, settings, cause):
    with pytest.raises(UsageError, match=cause):
        Bench(tmp_path, kind).open(**settings)


def test_the_engine_sees_no_variable_and_keeps_no_container(tmp_path):
    bench, sleep = Bench(tmp_path, "podman"), unique_sleep()
    bench.environ |= {"WANTED": "canary", "CC": "hosts", "OPENAI_API_KEY": "key"}
    bench.open(env=["WANTED"])

    async def scenario():
        command = asyncio.create_task(bench.start(f"echo $WANTED$CC$OPENAI_API_KEY >seen; {sleep}"))
        await until(lambda: running(sleep))
        label = claim(find_engine("podman", bench.environ), bench.state).removeprefix("--")
        assert "canary" not in podman(bench, "inspect", podman(bench, "ps", "-q", f"--filter={label}").strip())
        command.cancel()
        await asyncio.wait([command])

    asyncio.run(scenario())
    assert (bench.workspace / "seen").read_text() == "canary\n"
    assert (bench.workspace / "seen").stat().st_uid == os.getuid()
    assert podman(bench, "ps", "-aq") == ""


def image_with(bench, name, files, *changes):
    """The tests' image, with more files."""
    bench.environ |= engine_variables(bench.top.parent)
    with tarfile.open(archive := shutil.copy(bench.top.parent / "podman/image.tar", bench.top), "a") as tar:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    podman(bench, "import", *(f"--change={change}" for change in changes), archive, f"{IMAGE}-{name}")
    return f"{IMAGE}-{name}"


RECORD = "testbed/.venv/lib/python3.12/site-packages/lib-1.dist-info/direct_url.json"
COMMIT0 = {
    "testbed/lib.py": "original",
    "testbed/.git/packed-refs": "original",
    "testbed/.venv/pyvenv.cfg": "",
    "testbed/.venv/secret": "original",
    "testbed/.venv/bin/python": "#!/usr/bin/sh\ncat /testbed/lib.py",
    RECORD: '{"url":"file:///testbed","dir_info":{"editable":true}}',
}


def test_an_image_laid_out_as_commit0s_keeps_its_venv_and_shows_no_original(tmp_path):
    bench = Bench(tmp_path, "podman")
    put(bench.checkout / ".venv/bin/python", "the host's")
    put(bench.workspace / "lib.py", "mine")
    image = image_with(bench, "commit0", COMMIT0, "WORKDIR=/testbed/", "ENV=TOOL=images")
    bench.open([".venv"], image=image, hide=["/usr/bin/yes", "/testbed/.venv/secret"])
    script = "pwd; echo $TOOL $VIRTUAL_ENV; grep -r original .; touch .venv/x && python; cat /usr/bin/yes"
    assert bench.says(script) == "/testbed\nimages /testbed/.venv\nmine"


def test_an_image_laid_out_as_programbenchs_shows_no_original_and_has_its_profiles_path(tmp_path):
    bench = Bench(tmp_path, "podman")
    files = {"workspace/executable": "original", "etc/profile": "echo hi; PATH=/opt/go", "opt/go/go": "echo went"}
    bench.open(image=image_with(bench, "programbench", files), hide=["/workspace/executable"])
    assert bench.says("pwd; ls -A; go") == "/workspace\nwent"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (COMMIT0 | {RECORD: '{"dir_info": {}, "url": "file:///testbed"}'}, "holds a copy of the project"),
        ({"testbed/.venv/pyvenv.cfg": ""}, "cannot run /testbed/.venv/bin/python"),
    ],
)
def test_a_venv_that_would_not_run_the_agents_code_is_refused(tmp_path, files, cause):
    bench = Bench(tmp_path, "podman")
    with pytest.raises(UsageError, match=cause):
        bench.open(image=image_with(bench, "unfit", files))


def with_a_stand_in_for_docker(top, security):
    bench = Bench(top, "docker")
    run = f"""echo "$@" >{top}/record; printf '\\0\\0\\0'"""
    answers = f"""image) echo '[{{"Id": "abc"}}]';; info) echo {security};; run) {run};;"""
    bench.on_path(program(top / "bin/docker", f"case $1 in {answers} esac").parent)
    return bench


@pytest.mark.parametrize(("security", "user"), [("name=rootless", "0:0"), ("", f"{os.geteuid()}:{os.getegid()}")])
def test_a_stand_in_for_docker_gets_no_option_of_podmans(tmp_path, security, user):
    with_a_stand_in_for_docker(tmp_path, security).open(image="any", container_options=["--cpus=2"])
    options = (tmp_path / "record").read_text().split()
    assert {f"--user={user}", "--network=none", "--cap-drop=ALL", "--pull=never", "--cpus=2", "abc"} <= set(options)
    assert not any(option.startswith(("--http-proxy", "--systemd", "--read-only-tmpfs")) for option in options)


def test_a_plain_user_of_a_rootful_engine_is_refused_what_needs_a_port(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    bench, queue = with_a_stand_in_for_docker(tmp_path, ""), CommandQueue.of_run(Config(), os.environ, program="codex")
    for need, settings in {"`allow_hosts`": {"allow_hosts": ["example.com"]}, "codex": {"queue": queue}}.items():
        with pytest.raises(UsageError, match=f"{need} needs a port"):
            bench.open(image="any", **settings)
    bench.open(image="any", queue=queue, network=True)
    with_a_stand_in_for_docker(tmp_path / "rootless", "name=rootless").open(image="any", queue=queue)


def test_overlays_and_a_reference_program_are_refused(tmp_path):
    config = Config(sandbox="podman", image="any", reference={"program": "od"})
    with pytest.raises(UsageError, match="bubblewrap mounts the overlays"):
        require_overlays(config, tmp_path, os.environ)
    with pytest.raises(UsageError, match="cannot work in a container"):
        Reference(config, tmp_path, tmp_path, os.environ)


@pytest.mark.parametrize("occasion", [pytest.param("resume", marks=pytest.mark.thorough), "clean"])
def test_only_the_runs_own_leftovers_are_removed(tmp_path, monkeypatch, occasion):
    bench = Bench(tmp_path, "podman")
    for name, value in engine_variables(tmp_path.parent).items():
        monkeypatch.setenv(name, value)
    bench.environ = dict(os.environ)
    engine, project = find_engine("podman", os.environ), Project(tmp_path / "repo").commit({})
    project.run(worker=steps(bash("true")), limits={"tokens": 1})
    run = project.runs()[-1]
    _, others = (podman(bench, "create", claim(engine, folder), IMAGE).strip() for folder in (run.path, tmp_path))
    try:
        if occasion == "clean":
            asyncio.run(clean_run(run, everything=False))
        else:
            project.resume(worker=steps(bash("true")))
        assert podman(bench, "ps", "-aq", "--no-trunc").split() == [others]
    finally:
        podman(bench, "rm", others)


@pytest.mark.slow
def test_a_killed_run_leaves_no_container_and_resumes(tmp_path, monkeypatch):
    for name, value in engine_variables(tmp_path.parent).items():
        monkeypatch.setenv(name, value)
    project, sleep = Project(tmp_path / "repo").commit({"a": "a\n"}), unique_sleep()
    worker = steps(bash("git log --format=%s >made"), bash(f"[ -e /tmp/once ] || {{ touch /tmp/once; {sleep}; }}"))
    with project.serving(worker=worker) as server:
        settings = {"sandbox": "podman", "image": IMAGE, "check": {"command": "grep Start made"}}
        file = project.config_file(server, **settings)
        assert "podman works" in project.command("doctor", "--config", file).stdout
        with project.shoal("run", "--config", file) as shoal:
            wait_until(lambda: running(sleep))
            shoal.kill()
        wait_until(lambda: not running(sleep) and not subprocess.check_output(["podman", "ps", "-aq"]))
        resumed = project.command("resume")
    assert resumed.returncode == 0, resumed.stdout + resumed.stderr
    assert "Start" in project.outcome().file("made")


def kill_client(bench):
    (client,) = (pid for pid in children_of(os.getpid()) if b"podman\0run" in Path(f"/proc/{pid}/cmdline").read_bytes())
    os.kill(client, signal.SIGKILL)


def kill_container(bench):
    podman(bench, "kill", "--all")


@pytest.mark.parametrize("kill", [kill_container, thorough(kill_client)])
def test_a_container_that_is_lost_under_a_command_is_an_error_of_the_run(tmp_path, kill):
    bench, sleep = Bench(tmp_path, "podman"), unique_sleep()

    async def scenario():
        command = asyncio.create_task(bench.start(sleep))
        await until(lambda: running(sleep))
        await asyncio.to_thread(kill, bench)
        with pytest.raises(RunError, match="podman lost a container"):
            await command
        await until(lambda: not running(sleep))

    asyncio.run(scenario())


def test_a_command_that_exits_like_an_engine_or_signals_its_container_has_only_failed(tmp_path):
    bench = Bench(tmp_path, "podman")
    assert bench.run("for each in TERM INT HUP USR1 ALRM; do kill -$each 1; sleep 0.1; done; exit 125") == (
        Exit(125),
        "",
    )
    assert bench.run("kill -TERM $$")[0] == Exit(143)


def test_an_engine_that_has_stopped_is_an_error_of_the_run(tmp_path):
    bench = with_a_stand_in_for_docker(tmp_path, "")
    bench.open(image="any")
    program(tmp_path / "bin/docker", "[ $1 = info ] || { echo 'No such mount' >&2; exit 125; }")
    assert bench.run("true") == (Exit(125, "could not be started in its sandbox"), "No such mount\n")
    program(tmp_path / "bin/docker", "echo 'No daemon' >&2; exit 125")
    with pytest.raises(RunError, match=r"docker has stopped working \(No daemon\).*then resume"):
        bench.run("true", owner="worker")


@pytest.mark.slow
def test_a_check_whose_container_is_lost_leaves_no_verdict_and_the_run_resumes(tmp_path, monkeypatch):
    for name, value in engine_variables(tmp_path.parent).items():
        monkeypatch.setenv(name, value)
    project, sleep = Project(tmp_path / "repo").commit({"a": "a\n"}), unique_sleep()
    hold = put(tmp_path / "shown/hold")
    check = {"command": f"[ -e made ] && if [ -e {hold} ]; then {sleep}; fi"}
    with project.serving(worker=steps(bash("touch made"))) as server:
        file = project.config_file(server, sandbox="podman", image=IMAGE, check=check, read=[str(hold.parent)])
        with project.shoal("run", "--config", file) as shoal:
            wait_until(lambda: running(sleep))
            hold.unlink()
            subprocess.run(["podman", "kill", "--all"], check=True)
            shoal.wait(60)
        assert project.outcome().status == "error"
        resumed = project.command("resume")
    assert resumed.returncode == 0, resumed.stdout + resumed.stderr
    assert not any("137" in turn.last for turn in server.turns)
