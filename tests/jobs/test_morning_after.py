"""Review a result, ask for more, and merge it although main has moved."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from shoal.cli.app import app
from shoal.core.errors import UsageError
from shoal.journal import events
from tests.support.project import FINISH, bash, delegate, steps, write
from tests.support.server import KEY, call
from tests.support.swarms import CASES, KEEP_BOTH, OFF, each, suite

START = suite(greets="sh tool.sh | grep -q hello") | {"tool.sh": "# the tool\n", "notes.txt": "one\n"}
GREETING = write("tool.sh", "# the tool\necho hello\n")
PROTECT = CASES | {"protect": ["cases/"]}


@pytest.fixture
def shoal(project, monkeypatch):
    """Commands in this process, against one server whose scripts a test swaps as it goes."""
    monkeypatch.setenv("TEST_KEY", KEY)
    monkeypatch.chdir(project.root)
    scripts = {}

    def command(*arguments, code=0, **given):
        scripts.clear()
        scripts.update(given)
        server.turns.clear()
        result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout)

    def first_run(files=START, code=0, **settings):
        given = {role: settings.pop(role) for role in ("lead", "planner", "worker") if role in settings}
        config = project.commit(files).config_file(server, **{"check": PROTECT} | settings)
        return command("run", "--config", config, code=code, **given or {"worker": steps(GREETING)})

    roles = {role: lambda turn, role=role: scripts[role](turn) for role in ("lead", "planner", "worker", "merger")}
    with project.serving(**roles) as server:
        command.first_run, command.server = first_run, server
        yield command


@contextmanager
def on(project, branch):
    project.git("switch", "-q", branch)
    yield
    project.git("switch", "-q", "main")


def commit(project, files, message="By hand"):
    project.put(files).git("add", "-A")
    project.git("commit", "-qm", message)


def take(project, report):
    subprocess.run(report["take"], shell=True, cwd=project.root, check=True, capture_output=True)


@pytest.mark.slow
def test_the_morning_after(project, shoal):
    files = {"calc.py": "def add(a, b):\n    pass\n", "conftest.py": "", "CHANGES": "- start\n"}
    files["test_add.py"] = "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"
    check = {"command": "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"}
    adding = steps(
        bash("sed -i 's/pass/return a + b/' calc.py; echo '- add' >> CHANGES"),
        call("finish", summary="add works.", concerns="Floats are untested."),
    )
    night = shoal.first_run(files, team="lead", check=check, lead=steps(delegate("Implement add")), worker=adding)
    assert "Floats are untested." in json.dumps(shoal("diff"))

    with on(project, night["branch"]):
        commit(project, {"README": "A calculator.\n"}, "Add a readme")
    negating = steps(bash("test -f README && printf '\\n\\ndef neg(a):\\n    return -a\\n' >> calc.py"))
    more = shoal("continue", "Add neg", lead=steps(delegate("Implement neg")), worker=negating)
    told = shoal.server.turns[0].first
    assert told.startswith("Add neg")
    assert all(fact in told for fact in ("Do the job.", "add works.", "Floats are untested.", "Add a readme"))
    assert more["run"] != night["run"]

    commit(project, {"CHANGES": "- start\n- licence\n", "LICENCE": "Free.\n"}, "Main moves")
    moved = project.git("rev-parse", "main")
    merged = shoal("merge", "--onto", "main", "--squash", merger=KEEP_BOTH)
    assert (merged["status"], merged["conflicts"], set(merged["cost_by_role"])) == ("passed", 1, {"merger"})
    assert project.git("rev-parse", "main") == moved
    take(project, merged)
    subjects = project.git("log", "--reverse", "--format=%s", f"{moved}..main").splitlines()
    assert subjects == ["Implement add", "Add a readme", "Implement neg"]
    assert (project.root / "CHANGES").read_text() == "- start\n- licence\n- add\n"
    program = "from calc import *; print(add(2, neg(5)))"
    assert subprocess.check_output([sys.executable, "-Bc", program], cwd=project.root, env=os.environ) == b"-3\n"


def test_a_clean_merge_keeps_both_histories_and_calls_no_model(project, shoal):
    night = shoal.first_run()
    commit(project, {"notes.txt": "two\n"})
    project.git("switch", "-qc", "elsewhere")
    merged = shoal("merge", "--onto", "main")
    assert (merged["status"], merged["cost_usd"], merged["agents"], shoal.server.turns) == ("passed", 0, 0, [])
    parents = project.git("rev-parse", f"{merged['branch']}^@").split()
    assert parents == [project.git("rev-parse", "main"), night["commit"]]
    take(project, merged)
    assert project.git("rev-parse", "main") == merged["commit"]
    assert [project.git("show", f"main:{path}") for path in ("notes.txt", "tool.sh")] == [
        "two",
        "# the tool\necho hello",
    ]
    with pytest.raises(UsageError, match="nothing to merge"):
        shoal("merge", "--onto", "main")


def test_if_main_has_not_moved_the_branch_is_the_result(project, shoal):
    night = shoal.first_run()
    assert shoal("merge", "--onto", "main")["commit"] == night["commit"]


def test_what_merges_cleanly_but_fails_is_mended(project, shoal):
    shoal.first_run()
    commit(project, {"cases/parts": "sh tool.sh | grep -q bye\n"})
    merged = shoal("merge", "--onto", "main", merger=steps(bash("echo 'echo bye' >> tool.sh")))
    assert "FAILED cases::parts" in shoal.server.turns[0].first
    assert (merged["status"], project.git("show", f"{merged['branch']}:tool.sh")) == (
        "passed",
        "# the tool\necho hello\necho bye",
    )


def test_a_merger_cannot_drop_a_test_of_either_side(project, shoal):
    shoal.first_run(worker=steps(GREETING, write("cases/new", "true\n")))
    commit(project, {"tool.sh": "# the tool\necho hi\n"})
    resolve = "sed -i '/^[<=>]\\{7\\}/d' tool.sh"
    merger = steps(
        *(bash("mv cases/new cases/greets /tmp"), FINISH),
        *(bash("mv /tmp/new /tmp/greets cases"), FINISH),
        bash(resolve),
    )
    merged = shoal("merge", "--onto", "main", merger=merger)
    refusals = [text for text in project.outcome().results("merger-1") if text.startswith("Not landed")]
    assert "cases/greets" in refusals[0]
    assert "cases/new" in refusals[0]
    assert "conflict markers: tool.sh" in refusals[1]
    assert (merged["status"], project.git("show", f"{merged['branch']}:cases/new")) == ("passed", "true")


def test_a_merge_stops_at_its_cap_with_nothing_half_done_and_resumes(project, shoal):
    night = shoal.first_run()
    commit(project, {"tool.sh": "# the tool\necho hi\n"})
    cut = shoal("merge", "--onto", "main", "--budget", "0.0000001", code=3, merger=KEEP_BOTH)
    assert (cut["status"], cut["commit"], cut["cost_usd"]) == ("budget", project.git("rev-parse", "main"), 0)
    with pytest.raises(UsageError, match="did not merge"):
        shoal("continue", "More")
    done = shoal("resume", "--budget", "1", merger=KEEP_BOTH)
    assert (done["run"], done["status"]) == (cut["run"], "passed")
    assert project.git("rev-parse", f"{done['branch']}^2") == night["commit"]


def test_an_unresolved_conflict_fails_and_merges_nothing(project, shoal):
    night = shoal.first_run()
    commit(project, {"tool.sh": "# the tool\necho hi\n"})
    failed = shoal("merge", "--onto", "main", code=1, merger=steps())
    assert (failed["status"], failed["commit"]) == ("failed", project.git("rev-parse", "main"))
    again = shoal("merge", "--onto", "main", merger=KEEP_BOTH)
    assert project.git("rev-parse", f"{again['branch']}^2") == night["commit"]


def test_a_branch_that_never_passed_pays_a_merger_only_for_what_the_merge_breaks(project, shoal):
    shoal.first_run(START | suite(hard="false"), code=1, limits={"rounds": 1})
    commit(project, {"notes.txt": "two\n"})
    merge = ("merge", "--onto", "main", "--set", "limits.rounds=2")
    clean = shoal(*merge, code=1)
    assert (clean["calls"], clean["tests"]["passed"]) == (0, 1) and "broke nothing" in clean["reason"]

    commit(project, {"cases/quiet": "test -z $(sh tool.sh) || test -e allowed\n"})
    mended = shoal(*merge, code=1, merger=steps(write("allowed", "")))
    told = shoal.server.turns[0].first
    assert "cases::quiet" in told and "cases::hard" not in told
    assert mended["tests"]["passed"] == 2 and "broke nothing" in mended["reason"]


def test_a_merge_that_is_out_of_date_is_not_built_on(project, shoal):
    night = shoal.first_run()
    project.git("branch", "release")
    commit(project, {"unreleased": ""})
    shoal("merge", "--onto", "main")
    assert "unreleased" not in project.git("ls-tree", shoal("merge", "--onto", "release")["branch"])

    with on(project, night["branch"]):
        commit(project, {"correction": ""})
    merged = shoal("merge", "--onto", "main")
    assert "correction" in project.git("ls-tree", merged["branch"])

    for branch in (night["branch"], merged["branch"]):
        with on(project, branch):
            commit(project, {"more": branch})
    with pytest.raises(UsageError, match="Name the run"):
        shoal("continue", "More")


def test_a_merge_repeats_caveats_names_files_in_the_way_and_squashes_past_a_rename(project, shoal):
    body = "".join(f"line {number}\n" for number in range(20))
    project.commit({"old": body}).put({"draft": "mine\n"})
    config = project.config_file(shoal.server)
    night = shoal("run", "--config", config, "--include", "draft", worker=steps(bash("echo end >> old")))
    project.git("mv", "old", "new")
    project.git("commit", "-qm", "Rename")
    merged = shoal("merge", "--onto", "main", "--squash", "--check", "true")
    assert f"From run {night['run']}: The result is unchecked" in "\n".join(merged["caveats"])
    assert "git will refuse it: draft." in "\n".join(merged["caveats"])
    assert project.git("show", "--format=%s", "--name-only", merged["branch"]).split("\n\n") == ["Do the job.", "new"]


def test_a_run_that_a_hook_starts_does_not_call_that_hook_again(project, shoal, monkeypatch, tmp_path):
    shoal.first_run(hooks={"on_end": f"echo $SHOAL_RUN >> {tmp_path}/ended"})
    monkeypatch.setenv("SHOAL_EVENT", "ended")
    shoal("merge", "--onto", "main")
    assert len((tmp_path / "ended").read_text().split()) == 1


def test_continue_says_that_it_leaves_out_what_came_after_the_branch_was_taken(project, shoal):
    take(project, shoal.first_run())
    commit(project, {"later": ""})
    more = shoal("continue", "More", worker=steps(write("more", "")))
    assert "without its later commits" in "\n".join(more["caveats"])


def test_a_plain_model_says_which_roles_keep_theirs(project, shoal):
    shoal.first_run(roles={"worker": "worker"})
    result = CliRunner().invoke(app, ["resume", "--model", "lead"])
    assert "--model lead does not replace worker=worker" in result.stderr


def test_a_score_is_held_against_the_target(project, shoal):
    files = {"mine": "0\n", "yours": "0\n", "score.sh": "echo $(( ($(cat mine) + $(cat yours)) % 7 ))\n"}
    shoal.first_run(files, check={"score": "sh score.sh"}, worker=steps(write("mine", "3\n")))
    commit(project, {"yours": "5\n"})
    merged = shoal("merge", "--onto", "main", "--set", "limits.rounds=1", code=1)
    assert (merged["status"], merged["score"]) == ("failed", 1)
    assert "against 5 at the start" in merged["reason"]


def test_histories_with_no_common_commit_merge(project, shoal):
    project.put(START).git("init", "-q", "-b", "main")
    shoal("run", "--config", project.config_file(shoal.server, check=CASES), worker=steps(write("new", "\n"), GREETING))
    with pytest.raises(UsageError, match="no commits yet"):
        shoal("merge", "--onto", "main")
    project.git("add", "notes.txt")
    project.git("commit", "-qm", "First")
    merged = shoal("merge", "--onto", "main", "--set", "check.may_be_missing=true")
    assert merged["status"] == "passed"
    assert "new" in project.git("ls-tree", "--name-only", merged["branch"]).split()


def test_decisions_that_were_kept_out_of_the_branch_carry_over(project, shoal):
    deciding = call("decide", id="greeting", question="Which greeting?", answer="Always hello.")
    settings = {"team": "tree", "review": OFF, "decisions": {"deliver": False, "folder": "design"}}
    shoal.first_run(planner=steps(deciding, delegate("Greet")), worker=steps(GREETING), **settings)
    more = shoal("continue", "More", planner=steps(delegate("Look")), worker=each(Look=steps(bash("cp design/* seen"))))
    run = project.outcome()
    assert isinstance(run.all_events[0], events.RunCreated)
    assert "Always hello." in run.file("seen")
    assert not any(path.startswith("design/") for path in run.files(more["branch"]))


def test_another_team_goes_on_without_the_first_ones_mechanisms(project, shoal):
    shoal.first_run(team="tree", review=OFF, planner=steps(delegate("Greet")), worker=steps(GREETING))
    shoal("merge", "--onto", "main")
    more = shoal("continue", "More", "--team", "solo", worker=steps(write("more", "\n")))
    config = project.outcome().events(events.SessionStarted)[0].config
    assert (config["team"], config["decisions"]["enabled"], more["status"]) == ("solo", False, "passed")
