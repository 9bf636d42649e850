import re

import pytest

from shoal import UsageError
from shoal.journal import events
from tests.support.project import FINISH, bash, steps, write
from tests.support.server import Answer, call

NO_OLD = {"command": "! grep -q old *.txt"}
SECRET = "only the implementer knows this"


def files(names):
    return {f"{name}.txt": "old\n" for name in names}


def item(turn):
    return re.match(r"Your item: (.*)", turn.first)[1]


def writing(text):
    """Writes `text`, or what that makes of the item's name, to the item's file."""

    def script(turn):
        content = text(item(turn)) if callable(text) else text
        return call("finish", summary=SECRET) if turn.step else write(item(turn), content)

    return script


def review(turn):
    verdict = (
        "**STUB**: it does nothing" if "+TODO" in turn.first else "REJECT" if "+typo" in turn.first else "Approve."
    )
    return Answer(text=f"Stubs are what I looked for first.\n{verdict}")


def relay(project, options, run=None, **settings):
    scripts = {"implementer": writing("new\n"), "reviewer": review, "fixer": writing("fixed\n")}
    return (run or project.run)(team="relay", teams={"relay": options}, **scripts | settings)


def turns(outcome, model):
    return [turn for turn in outcome.server.turns if turn.model == model and not turn.step]


def test_reviewers_see_only_the_diff_and_the_fixer_gets_their_findings(project):
    project.commit(files("abcd"))
    implementer = writing(lambda name: "typo\n" if name == "b.txt" else "new\n")
    outcome = relay(project, {"files": "*.txt"}, implementer=implementer, check=NO_OLD)
    assert outcome.status == "passed"
    assert [outcome.file(f"{name}.txt") for name in "abcd"] == ["new\n", "fixed\n", "new\n", "new\n"]
    reviews = turns(outcome, "reviewer")
    assert len(reviews) == len({turn.first for turn in reviews}) == 8
    for turn in reviews:
        assert (turn.system, turn.tools, len(turn.messages)) == ("", [], 1)
        assert "@@ -1,1 +1,1 @@\n-old\n" in turn.first
        assert SECRET not in turn.first
        assert "Do the job" not in turn.first
    (fixer,) = turns(outcome, "fixer")
    assert (item(fixer), fixer.first.count("REJECT")) == ("b.txt", 2)
    assert not outcome.report["kept"]
    story = [e for e in outcome.all_events if isinstance(e, events.Landed) or e.key == "1/item-4/implement"]
    assert [isinstance(event, events.Landed) for event in story[:4]] == [True, True, True, False]


def test_a_stub_never_lands_and_a_bad_pilot_stops_the_run(project):
    project.commit(files("abcde"))
    fixer = writing(lambda name: "TODO later\n" if name == "b.txt" else "real\n")
    implementer = writing(lambda name: "new\n" if name == "a.txt" else "TODO\n")
    outcome = relay(project, {"files": "*.txt"}, implementer=implementer, fixer=fixer, check=NO_OLD)
    assert outcome.status == "failed"
    assert [outcome.file(f"{name}.txt") for name in "abcde"] == ["new\n", "old\n", "real\n", "old\n", "old\n"]
    assert sorted(map(item, turns(outcome, "implementer"))) == ["a.txt", "b.txt", "b.txt", "b.txt", "c.txt"]
    assert "2 of 5 items were not started. b.txt: a reviewer refused it as a stub" in outcome.notes()
    assert {outcome.file("b.txt", ref) for ref in outcome.report["kept"]} == {"TODO\n", "TODO later\n"}


def test_a_bad_pilot_under_a_green_check_is_incomplete_and_a_resume_does_the_rest(project):
    project.commit(files("abc"))
    options, check = {"files": "*.txt", "pilot": 1}, {"command": "true"}
    stubs = writing(lambda name: "TODO\n")
    outcome = relay(project, options, implementer=stubs, fixer=stubs, check=check)
    assert outcome.status == "incomplete" and "The pilot went badly, so 2 of 3 items" in outcome.reason

    outcome = relay(project, options, project.resume, check=check)
    assert (outcome.status, {outcome.file(f"{name}.txt") for name in "abc"}) == ("passed", {"new\n"})


def test_a_limit_does_not_deliver_a_stub_and_a_resume_goes_on(project):
    project.commit(files("a"))
    costly = [bash(f"echo {number}").with_(output_tokens=8000) for number in range(6)]
    options, fixer = {"files": "*.txt"}, steps(*costly, write("a.txt", "fixed\n"))
    # The stub passes the check, so only the reviewers keep it from being salvaged.
    first = relay(project, options, implementer=writing("TODO\n"), fixer=fixer, check=NO_OLD, budget=0.06)
    assert (first.status, first.file("a.txt")) == ("budget", "old\n")
    assert first.file("a.txt", first.kept("implementer-1")) == "TODO\n"
    second = relay(project, options, project.resume, fixer=fixer, check=NO_OLD)
    assert (second.status, second.file("a.txt"), second.report["kept"]) == ("passed", "fixed\n", {})
    assert not turns(second, "implementer")


def test_a_commands_queue_is_made_again_in_each_round(project):
    project.commit({"a.txt": "old 1\nold 2\n", "b.txt": "old\n"})
    outcome = relay(project, {"command": "grep -Hn old *.txt | head -2; exit 1"}, check=NO_OLD)
    first, second = turns(outcome, "implementer")
    assert "a.txt:1:old 1\na.txt:2:old 2" in first.first
    assert (item(first), item(second), outcome.status) == ("a.txt", "b.txt", "passed")


def test_the_default_queue_is_the_failing_tests_and_the_fixer_hears_from_the_gate(project):
    project.commit({"a": "old\n", "b": "new\n"})
    case = (
        """<testcase classname='$f' name='is_new'>$(grep -q new $f || echo '<failure message="stale"/>')</testcase>"""
    )
    check = (
        f'(echo "<testsuite>"; for f in a b; do echo "{case}"; done; echo "</testsuite>") > {{junit}}; ! grep old a b'
    )
    outcome = relay(
        project,
        {},
        check={"command": check},
        implementer=steps(write("a", "new\n") + write("b", "old\n"), FINISH),
        fixer=steps(write("b", "new\n")),
    )
    (implementer,), (fixer,) = turns(outcome, "implementer"), turns(outcome, "fixer")
    assert "a::is_new: stale" in implementer.first
    assert "b::is_new" in fixer.first
    assert (outcome.status, outcome.report["kept"]) == ("passed", {})


def test_a_proposal_that_landed_through_a_merger_is_not_listed_as_left_out(project):
    project.commit(files("a"))
    outcome = relay(
        project,
        {"command": "echo one; echo two"},
        implementer=steps(lambda turn: write("a.txt", f"{item(turn)}\n")),
        merger=steps(write("a.txt", "both\n")),
    )
    assert (outcome.file("a.txt"), outcome.report["kept"]) == ("both\n", {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "no check names a failing test"),
        ({"files": "*.rs"}, r"matches \*.rs"),
        ({"files": "*.txt", "command": "ls"}, "not both"),
        ({"command": "no-such-compiler | grep error"}, "not found"),
        ({"command": "seq 2001"}, "2,001 items, and the most is 2,000"),
    ],
)
def test_a_bad_queue_is_refused_before_any_call(project, options, cause):
    project.commit(files("a"))
    with project.serving() as server, pytest.raises(UsageError, match=cause):
        project.conduct(project.session(server, team="relay", teams={"relay": options}))
    assert not server.turns


def test_a_quoted_approval_does_not_beat_a_rejection_and_what_the_fixer_undid_is_not_salvaged(project):
    project.commit(files("ab"))
    outcome = relay(
        project,
        {"files": "*.txt", "pilot": 0},
        implementer=lambda turn: (
            writing("APPROVE\n")(turn) if item(turn) == "a.txt" else bash("true").with_(output_tokens=8000)
        ),
        reviewer=lambda turn: Answer(text="It adds:\n+APPROVE\nREJECT: that is no code."),
        fixer=writing("old\n"),
        check={"command": "! grep old a.txt"},
        agents=1,
        budget=0.07,
    )
    assert (outcome.status, len(turns(outcome, "fixer")), outcome.file("a.txt")) == ("budget", 1, "old\n")
