"""Background commands, `view` and `rg` in whole runs."""

import io
import json
import re
import shutil
import signal
import threading

import pytest
from PIL import Image as Pillow

from shoal.journal import events
from tests.support.project import APIS, FINISH, bash, by_task, delegate, steps, together, wait_until, write
from tests.support.sandboxes import running, unique_sleep
from tests.support.server import call, say
from tests.support.swarms import after
from tests.support.variants import slow, slow_but

LOOK = call("view", path="red.png")


def red():
    Pillow.new("RGB", (64, 48), "red").save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_a_server_is_gone_before_the_judge_runs_and_costs_no_step(project):
    server = unique_sleep()
    check = {"command": f"test -f made && ! grep -qs '{server[6:-1]}[0-9]' /proc/[0-9]*/cmdline"}
    worker = steps(bash(server, background=True), write("made", "1"))
    run = project.commit({"a": "1"}).run(worker=worker, check=check, sandbox="none")

    assert (run.status, len(run.results("worker-1"))) == ("passed", 3)


def test_a_file_that_was_being_written_does_not_land_unseen(project):
    writer = bash("echo half > data; sleep 60; echo whole >> data", background=True)
    run = project.commit({"a": "1"}).run(worker=steps(writer, FINISH, bash("mv data mended")))

    assert re.match("Not finished yet.* changed data while", run.results("worker-1")[1])
    assert run.files() == {"a", "mended"}


@pytest.mark.slow
def test_nor_does_it_land_as_groundwork(project):
    lead = steps(bash("echo half > data; sleep 60", background=True), delegate("Go."), bash("rm data"))
    run = project.commit({"a": "1"}).run(team="lead", lead=lead)

    assert "changed data while" in run.results("lead")[1] and not run.events(events.Landed)


@pytest.mark.parametrize("handing_in", [FINISH, slow(delegate("Go."))])
def test_nor_when_the_run_stopped_just_before_it_was_handed_in(project, handing_in):
    script = steps(bash("echo half > data; sleep 60", background=True), handing_in, bash("mv data mended"))
    with project.commit({"a": "1"}).serving(lead=script) as server:

        def stop(event):
            if isinstance(event, events.Reserved) and server.turns:
                session.stop()

        project.conduct(session := project.session(server, listener=stop, team="lead"))
    run = project.resume(lead=script, worker=steps(), team="lead")

    assert "half written" in run.results("lead")[1] and "data" in run.results("lead")[1]
    assert [list(event.files) for event in run.events(events.Landed)] == [["mended"]]


def test_they_end_with_an_agent_that_gives_up(project):
    server, seen = unique_sleep(), []
    worker = lambda turn: say("Hm.") if turn.step else bash(server, background=True)  # noqa: E731
    lead = steps(delegate("Go."), call("wait_for_updates"), lambda _: seen.append(running(server)) or FINISH)
    project.commit({"a": "1"}).run(team="lead", lead=lead, worker=by_task({"Go": worker}), limits={"rounds": 1})

    assert seen == [[]]


@pytest.mark.parametrize(
    ("sandbox", "how"), [("bubblewrap", "SIGKILL"), slow("none", "SIGKILL"), slow("bubblewrap", "SIGINT")]
)
def test_they_end_with_shoal_and_a_resumed_agent_is_told_and_keeps_its_images(project, sandbox, how):
    server, is_dead = unique_sleep(), threading.Event()
    first = steps(bash(f"setsid {server}", background=True) + LOOK, after(is_dead, bash("sleep 60")))
    settings = {"sandbox": sandbox, "model": {"images": True}}
    with (
        project.commit({"red.png": red()}).serving(worker=first) as models,
        project.shoal("run", "--config", project.config_file(models, **settings)) as process,
    ):
        wait_until(lambda: len(models.turns) == 2 and running(server))
        process.send_signal(signal.Signals[how])
        is_dead.set()
        process.wait(60)
    wait_until(lambda: not running(server), 10)
    run = project.resume(worker=lambda turn: FINISH, **settings)

    assert "None of your background commands is running" in run.server.turns[0].last
    assert len(run.server.turns[0].images) == 1


@pytest.mark.parametrize("api", slow_but(APIS[0], APIS))
def test_a_model_sees_sound_images_and_only_a_few_at_once(project, tmp_path, api):
    worker = steps(call("view", path="broken.png"), together([LOOK] * 5))
    project.commit({"red.png": red(), "broken.png": red()[:70]})
    run = project.run(worker=worker, api=api, model={"images": True}, limits={"rounds": 1})

    broken, *shown, fifth, _ = run.results("worker-1")
    assert "damaged" in broken and shown == ["red.png: 64x48 pixels."] * 4 and fifth.startswith("Not shown")
    assert [Pillow.open(io.BytesIO(data)).size for _, data in run.server.turns[-1].images] == [(64, 48)] * 4
    if api == APIS[0]:
        for kind in ("atif", "events"):
            assert not project.command("export", "--format", kind, "--out", str(tmp_path / kind)).returncode
        lines = [json.loads(line)["data"] for line in (tmp_path / "events/events.jsonl").read_text().splitlines()]
        assert next(line for line in lines if "images" in line)["images"][0].keys() == {"media_type", "bytes"}


@pytest.mark.slow
def test_a_model_that_cannot_see_gets_neither_the_tool_nor_earlier_images(project):
    project.commit({"red.png": red()})
    first = project.run(
        worker=lambda turn: LOOK.with_(output_tokens=4000), model={"images": True}, limits={"tokens": 30_000}
    )
    run = project.resume(worker=lambda turn: FINISH, model={"images": False}, limits={"tokens": 10**6, "rounds": 1})

    assert first.status == "budget" and first.results("worker-1")
    assert "view" not in run.server.turns[0].tools and not run.server.turns[0].images


@pytest.fixture
def no_rg_on_path(tmp_path, monkeypatch):
    (programs := tmp_path / "programs").mkdir()
    for name in ("bash", "bwrap", "git"):
        (programs / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(programs))


@pytest.mark.parametrize("sandbox", ["bubblewrap", slow("none")])
def test_agents_get_shoals_own_rg_and_the_check_does_not(project, no_rg_on_path, sandbox):
    worker = steps(bash("rg needle; ! type python >&- 2>&-"), write("b", ""))
    run = project.commit({"a": "needle\n"}).run(worker=worker, sandbox=sandbox, check={"command": "! type rg"})

    assert "`rg`" in run.server.turns[0].system
    assert (run.results("worker-1")[0], run.status) == ("a:needle\n", "passed")


def test_the_prompt_does_not_name_an_rg_that_is_missing(project, no_rg_on_path, monkeypatch):
    monkeypatch.setattr("shoal.run.plan.own_ripgrep", lambda: None)
    run = project.commit({}).run(worker=steps(write("a", "")))

    assert "`rg`" not in run.server.turns[0].system
