"""What a crew offers beside tasks, and that a resume gets the same answers."""

import asyncio
import os
from dataclasses import replace

import pytest
from pydantic import BaseModel

from shoal import Role, TaskSpec, Tool, testing
from shoal.config.schema.run import Config
from shoal.journal import events
from shoal.run.session import Session
from shoal.teams.solo import SOLO
from tests.remote.stand_in import StandIn
from tests.support.project import bash, by_task, steps, write
from tests.support.server import KEY, call


class Number(BaseModel):
    n: int


async def record(call, number):
    await call.keep({"n": number.n})
    await call.keep((number.n, "again"))
    return "Kept."


def test_the_crews_answers_are_right_and_outlast_a_resume(project):
    project.commit({"a.txt": "old\n", "src/b.py": "", "gone.txt": "x\n"})
    seen, sessions = [], []

    async def play(crew, options):
        facts = {"files": await crew.files("files", ["*.txt", "!gone.txt"]), "before": await crew.left("before")}
        proposal = await crew.work("propose", TaskSpec("worker", "Propose", output="propose"))
        facts["over"] = await crew.run("over", "cat a.txt; ls; touch made; exit 3", over=[proposal])
        facts["plain"] = await crew.run("plain", "cat a.txt; ls")
        facts["random"] = await crew.run("random", "cat /proc/sys/kernel/random/uuid")
        facts["slow"] = await crew.run("slow", "sleep 60", timeout=0.1)
        landing = await crew.work("land", TaskSpec("worker", "Land"))
        facts["diffs"] = await crew.diff(proposal), await crew.diff(landing), await crew.diff(proposal, limit=40)
        facts["kept"] = await crew.kept(proposal), await crew.kept(landing)
        facts["after"] = await crew.left("after")
        await crew.note("remark", "Look at c.txt.")
        seen.append(facts)
        if len(seen) == 1:
            sessions[0].stop()
            await asyncio.Event().wait()

    team = replace(SOLO, play=play, roles=lambda _: [Role("worker", "solo", [Tool("record", "Do.", Number, record)])])
    propose = steps(bash(r"echo new > a.txt; rm gone.txt; printf '\0' > bin"), call("record", n=1), call("record", n=2))
    with project.serving(worker=by_task({"Propose": propose, "Land": steps(write("c.txt", "c\n"))})) as server:
        sessions.append(project.session(server, team, budget=5, time=1000))
        project.conduct(sessions[0])
    outcome = project.resume(team_object=team, budget=9)

    facts, again = seen
    assert again == facts
    assert facts["files"] == ["a.txt"]
    assert (facts["over"].code, facts["over"].output.split()) == (3, ["new", "a.txt", "bin", "src"])
    assert (facts["plain"].code, facts["plain"].output.split()) == (0, ["old", "a.txt", "gone.txt", "src"])
    assert len(facts["random"].output.strip()) == 36
    assert facts["slow"].killed
    assert facts["diffs"][:2] == (
        "--- a/a.txt\n+++ b/a.txt\n@@ -1,1 +1,1 @@\n-old\n+new\n"
        "--- /dev/null\n+++ b/bin\nBinary: it goes from 0 to 1 bytes.\n"
        "--- a/gone.txt\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-x\n",
        "--- /dev/null\n+++ b/c.txt\n@@ -0,0 +1,1 @@\n+c\n",
    )
    assert "bytes left out" in facts["diffs"][2]
    assert facts["kept"] == ([{"n": 1}, [1, "again"], {"n": 2}, [2, "again"]], [])
    assert (facts["before"].usd, facts["before"].tokens) == (5, None)
    assert facts["after"].usd == pytest.approx(5 - server.dollars())
    assert 0 < facts["after"].seconds < facts["before"].seconds < 1000
    assert [event.lasting for event in outcome.events(events.Noted) if event.text == "Look at c.txt."] == [True]
    assert outcome.files() == {"a.txt", "src/b.py", "gone.txt", "c.txt"}


def test_a_command_whose_node_is_lost_runs_again_on_another(project, tmp_path):
    cluster, seen = StandIn(tmp_path), []
    cluster.die_after("run", "cat a.txt")

    async def play(crew, options):
        seen.append((await crew.run("look", "cat a.txt")).output)

    with project.commit({"a.txt": "old"}).serving() as server:
        config = Config.model_validate(project.settings(server, limits={"rounds": 1}))
        environ = os.environ | {"TEST_KEY": KEY}
        project.conduct(Session(config, replace(SOLO, play=play), environ, lambda _: None, cluster=cluster))
    assert (project.outcome().status, seen, len(cluster.alive)) == ("incomplete", ["old"], 1)


def rehearse(folder, play):
    team, rehearsal = replace(SOLO, name="own", play=play), testing.Rehearsal(folder)
    given = {"team": team, "model": lambda turn: testing.call("finish", summary="Done.")}
    run = rehearsal.start("Go.", **given)
    return run, lambda: rehearsal.resume(run, **given)


def test_a_value_is_the_same_before_and_after_a_resume_and_none_is_a_result(tmp_path):
    seen = []

    async def announce():
        seen.append("announced")

    async def play(crew, options):
        await crew.once("announce", announce)
        seen.append(await crew.decide("pairs", {1: (2, 3)}))
        await crew.work("one", TaskSpec("worker", "Go."))
        raise RuntimeError

    rehearse(tmp_path, play)[1]()
    assert seen == ["announced", {"1": [2, 3]}, {"1": [2, 3]}]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"role": "wroker"}, "no role 'wroker'"),
        ({"output": "proposal"}, "'proposal' - at `$.output`"),
        ({"scope": "src/"}, "got `str` - at `$.scope`"),
        ({"start": "main"}, "got `str` - at `$.start`"),
        ({"after": ("one",)}, "no task 'one'"),
    ],
)
def test_a_wrong_spec_is_the_teams_mistake_and_leaves_the_journal_readable(tmp_path, fields, cause):
    async def play(crew, options):
        await crew.work("two", TaskSpec("worker", "Go.").but(**fields))

    run, _ = rehearse(tmp_path, play)
    assert run.reason.startswith(f"The team own failed at {__file__}")
    assert cause in run.reason
    assert "TaskOpened" not in {event["kind"] for event in run.events()}
