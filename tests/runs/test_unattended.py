import json
import os
import signal
import threading

from shoal.config.loading.settings import Flags, resumed_config
from shoal.core.work import TaskSpec
from shoal.journal import events as e
from shoal.journal.folds.progress import Progress
from tests.support.project import FINISH, bash, steps, write
from tests.support.server import quota_spent


def test_a_stall_stops_the_run_and_hooks_hear_of_it(project, tmp_path):
    record = f'{{ echo "$SHOAL_STATUS ${{TEST_KEY:-no key}}"; cat; }} > {tmp_path}/$SHOAL_EVENT'
    run = project.commit({}).run(
        worker=steps(bash("sleep 99")),
        stall={"after": 0.3, "stop": True},
        hooks={"on_pause": record, "on_end": f"{record}; exit 7"},
    )
    assert (run.status, len(run.events(e.Stalled))) == ("stopped", 1) and "no progress" in run.reason
    assert (tmp_path / "stalled").read_text().startswith("running no key\n")
    line, given = (tmp_path / "ended").read_text().splitlines()
    assert (line, json.loads(given)["branch"]) == ("stopped no key", run.branch)
    assert "on_end hook failed with exit code 7" in run.notes()


def test_a_hanging_hook_is_ended_and_a_resume_takes_new_settings(project):
    hooks = {"on_end": "sleep 99", "timeout": 0.1}
    run = project.commit({}).run(worker=lambda turn: quota_spent(), hooks=hooks)
    assert run.status == "error" and "was ended after 0.1 s" in run.notes()

    stored = run.events(e.SessionStarted)[0].config
    config = resumed_config(stored, Flags({"time": "2h"}, ["worker=lead"], assignments=["limits.steps=7"]), {})
    assert (config.time, config.roles["worker"], config.limits.steps) == (7200, "lead", 7)
    resumed = project.resume(lead=steps(write("a", "")), roles=config.roles)
    assert (resumed.status, resumed.files()) == ("finished", {"a"})


def test_only_working_time_since_a_better_verdict_counts():
    timeline = [
        e.SessionStarted({"check": {"minimize": True}}, None, 1, {}, time=1),
        e.TaskOpened(TaskSpec("worker", "x"), 0, agent="w", key="t", time=1),
        e.HeadJudged("a", True, score=5, time=2),
        e.HeadJudged("b", True, score=4, time=10),
        e.Landed("c", {}, "worse", 0, time=11),
        e.HeadJudged("c", True, score=6, time=12),
        e.Paused("down", key="p", time=13),
        e.Unpaused(key="p", time=100),
        e.Waiting("machine", agent="w", time=101),
        e.CallStarted("bash", "", agent="w", time=200),
    ]
    progress = Progress()
    for event in timeline:
        progress.apply(event)
    assert progress.idle_at(202) == 6


def test_a_detached_run_outlives_a_hang_up_and_is_watched_to_its_end(project):
    go = threading.Event()
    with project.commit({}).serving(worker=lambda turn: go.wait(60) and write("a", "") + FINISH) as server:
        start = ("run", "--config", project.config_file(server), "--detach", "--json")
        try:
            refused = project.command(*start, "--check", "no-such-check")
            assert (refused.returncode, refused.stdout) == (2, "") and "cannot be run" in refused.stderr
            begun = json.loads(project.command(*start).stdout)
            assert begun["status"] == "running" and os.getsid(begun["pid"]) == begun["pid"]
            os.kill(begun["pid"], signal.SIGHUP)
            with project.shoal("status", "--watch", "--json") as watching:
                assert begun["run"] in watching.stderr.readline()
                go.set()
                out, _ = watching.communicate(timeout=60)
        finally:
            go.set()
    assert (watching.returncode, json.loads(out)["status"], json.loads(out)["landed"]) == (0, "finished", 1)
    assert "landed" in project.runs()[-1].log.read_text()
