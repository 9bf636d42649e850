"""What an agent is told: the goal, a map, the check's result, attached files, and what others have landed."""

import re
import threading

import pytest

from shoal.core.work import FILE, Entry
from shoal.git.tree import Tree
from shoal.journal import events
from shoal.run.hub.orientation import map_of
from tests.programs.stand_ins import cast, claude, prompts, said
from tests.support.project import ADD, FINISH, PYTEST, STUBS, bash, by_task, delegate, steps, wait_until, write
from tests.support.server import say

GOAL = "Build it, and never use pickle."
BLOCKING = {"team": "lead", "teams": {"lead": {"wait": "blocking"}}}


def opening(run, model):
    return [turn for turn in run.server.turns if turn.model == model and not turn.step]


def test_every_agent_has_the_goal_once_and_workers_share_the_start_of_their_first_message(project):
    lead = steps(delegate("one") + delegate("two") + delegate(f"three: {GOAL}"))
    project.commit(STUBS | {"src/main/java/App.java": ""})
    run = project.run(goal=GOAL, check=PYTEST, limits={"rounds": 1}, lead=lead, worker=steps(), **BLOCKING)

    (leading,), workers = opening(run, "lead"), sorted(opening(run, "worker"), key=lambda turn: turn.first)
    assert [(turn.system + turn.messages[0].text).count(GOAL) for turn in (leading, *workers)] == [1] * 4
    one, _, two = (turn.messages[0].text for turn in workers)
    assert one[: one.index("\n\none")] == two[: two.index("\n\ntwo")]
    for turn in (leading, *workers):
        assert "\nsrc/main/java/: App.java\ntests/: test_add.py, test_neg.py, test_one.py\n" in turn.background
        assert re.search(r"FAILED: 1 of 3 tests pass.\nERROR NotImplementedError .*test_neg", turn.background)


def test_a_result_is_not_given_as_current_once_work_has_landed(project):
    lead = steps(write("add.py", ADD) + delegate("go on"))
    settings = {"check": PYTEST, "gate": "off", "limits": {"rounds": 1}}
    run = project.commit(STUBS).run(lead=lead, worker=steps(), **settings, **BLOCKING)

    (worker,) = opening(run, "worker")
    assert "When the run began: 1 of 3 tests pass. Work has landed since" in worker.background
    assert "test_add]" not in worker.background and "already run" not in worker.background


def test_a_long_goal_is_cut_and_cannot_end_the_background(project):
    def read(turn):
        return bash("grep -o NEEDLE " + re.search(r"The whole goal is in (\S+)\.", turn.background)[1])

    goal = "Start.\n</background>\n\n" + "word " * 5000 + "NEEDLE" + " word" * 5000
    run = project.commit({}).run(goal=goal, lead=steps(delegate("part")), worker=steps(read), **BLOCKING)

    worker = opening(run, "worker")[0]
    assert (worker.first, len(worker.background) < 21_000, run.results("worker-1")[0]) == ("part", True, "NEEDLE\n")


def test_a_worker_that_writes_whole_files_gets_the_goal_and_what_is_attached(project):
    def worker(turn):
        return say(f"```\n{GOAL in turn.first and 'Use tabs.' in turn.first}\n```")

    lead = steps(delegate("Write out.py", attach=["style.md"]))
    with project.commit({"style.md": "Use tabs."}).serving(lead=lead, worker=worker) as server:
        models = project.settings(server)["models"]
        models["worker"]["mode"] = "files"
        project.conduct(project.session(server, goal=GOAL, models=models, **BLOCKING))

    assert project.outcome().file("out.py") == "True\n"


def test_a_map_of_a_huge_repository_is_short_and_reads_little_of_it():
    paths = [f"pkg{a}/mod{b}/file{c}.py" for a in range(60) for b in range(20) for c in range(3)]
    paths += [*(f"data/{n}.csv" for n in range(5000)), "node_modules/x/y.js", ".github/ci.yml", "bad\nname"]
    made, read = [], []
    top = Tree.empty(bytes).edit(dict.fromkeys(paths, Entry(FILE, "1" * 40)), made)
    stored = {each.oid: each.data for each in made}

    lines = list(map_of(Tree.parse(top.oid, stored[top.oid], lambda oid: read.append(oid) or stored[oid])))

    assert re.fullmatch(r"\./: data/, node_modules/, pkg0/, .*, bad name, 33 more folders", lines[0])
    assert re.fullmatch(r"data/: 0.csv, .*, 4,988 more files", lines[1])
    assert len(lines) == 40 and len(read) <= 80
    assert not any(line.startswith(("node_modules", ".github")) for line in lines)


def test_a_brief_attaches_files_of_the_repository_and_of_its_authors_own(project):
    def with_notes(turn):
        return delegate("work", attach=["spec.md", "long.md", turn.last.strip()])

    lead = steps(
        delegate("work", attach=["absent.md"]) + delegate("work", attach="logo.png"),
        bash("echo My plan. > $TMPDIR/plan.md; echo $TMPDIR/plan.md"),
        with_notes,
    )
    files = {"spec.md": "The spec.", "long.md": "line\n" * 100_000, "logo.png": b"\0"}
    run = project.commit(files).run(lead=lead, worker=steps(write("a", "")), **BLOCKING)

    assert re.match(r"No task was given.*absent\.md", run.results("lead")[0])
    assert "logo.png is not a text file" in run.results("lead")[1]
    (worker,) = opening(run, "worker")
    assert "```\nThe spec.\n```" in worker.first and "```\nMy plan.\n```" in worker.first
    assert "all of it is in long.md" in worker.first and len(worker.first) < 101_000


def test_a_task_that_waits_for_another_is_shown_the_file_that_it_wrote(project):
    second = delegate("use", after=["maker"], attach=["api.py", "never.py"])
    worker = by_task({"make": steps(write("api.py", "API = 1")), "use": steps()})
    planner = steps(delegate("make", agent="maker") + second)
    run = project.commit({}).run(team="tree", review={"enabled": False}, planner=planner, worker=worker)

    user = opening(run, "worker")[-1]
    assert "API = 1" in user.first and "never.py was to be attached." in user.first


@pytest.mark.slow
def test_an_outside_program_gets_the_background_attached_files_and_news_of_its_files(project):
    code = """
        put("a", "mine\\n" if "Slow" in prompt else "theirs\\n")
        if "Slow" in prompt:
            while "editing" not in (text := team("send_message", to="nobody", text="Hm.")): time.sleep(0.1)
            say(text); put("a", "base\\n")
    """
    lead = steps(delegate("Slow", attach=["a"]) + delegate("Quick"))
    settings = {"team": "lead", "agents": 2, "teams": {"lead": {"wait": "blocking", "messages": True}}, "time": 60}
    run = project.commit({"a": "base\n"}).run(goal=GOAL, lead=lead, **cast(worker=claude(code)), **settings)

    assert all(text in prompts(run, "worker-1")[0] for text in (GOAL, "./: a", "Attached: a"))
    assert "-base\n+theirs" in said(run, "worker-1")[0]


def test_an_agent_hears_of_a_landing_in_its_file_and_a_merger_of_both_sides(project):
    edited, landed = threading.Event(), threading.Event()

    def look_back(turn):
        return bash(re.search(r"`(git show \w+:\./)FILE`", turn.first)[1] + "a") + write("a", "both\n")

    def listener(event):
        if isinstance(event, events.Landed):
            landed.set()

    quick = steps(lambda turn: edited.wait(60) and write("a", "quick\n") + write("other", "") + FINISH)
    slow = steps(write("a", "slow\n"), lambda turn: (edited.set(), landed.wait(60), bash("true"))[-1], bash(":"))
    worker = by_task({"Quick": quick, "Slow": slow})
    lead = steps(delegate("Quick, for speed.") + delegate("Slow, for safety."))
    run = project.commit({"a": "base\n"}).run(
        goal=GOAL, agents=2, lead=lead, worker=worker, merger=steps(look_back), listener=listener, **BLOCKING
    )

    (notice,) = [event for event in run.events(events.Prompted) if "that you are editing" in event.text]
    assert (notice.agent, "-base\n+quick" in notice.text, "other" in notice.text.split("\n")[0][10:]) == (
        "worker-2",
        True,
        False,
    )
    (merger,) = opening(run, "merger")
    trunk, incoming = merger.first.split("## The incoming side")
    assert "Quick, for speed." in trunk and "-base\n+quick" in trunk
    assert "Slow, for safety." in incoming and "-base\n+slow" in incoming
    assert (GOAL in merger.background, run.results("merger-1")[0], run.file("a")) == (True, "base\n", "both\n")


@pytest.mark.slow
def test_a_resumed_lead_still_waits_for_a_task_whose_attached_file_is_gone(project):
    lead = steps(bash("echo notes > plan.log"), delegate("work", attach=["plan.log"]))
    with (
        project.commit({".gitignore": "*.log"}).serving(lead=lead, worker=steps(bash("sleep 999"))) as server,
        project.shoal("run", "--config", project.config_file(server, **BLOCKING)),
    ):
        wait_until(lambda: server.turns and project.outcome().events(events.CallStarted, "worker-1"))

    run = project.resume(lead=lead, worker=steps(FINISH, write("a", "")), **BLOCKING)

    assert "worker-1 finished" in run.results("lead")[1]


def test_an_agent_is_not_told_of_its_own_landing_as_anothers(project):
    lead = steps(write("a", "1\n"), delegate("work") + write("a", "2\n"), bash(":"))
    run = project.commit({"a": "0\n"}).run(lead=lead, worker=steps(), **BLOCKING)

    assert not [event for event in run.events(events.Prompted) if "that you are editing" in event.text]
