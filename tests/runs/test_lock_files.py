"""Conflicts in lock files. Here a lock file is one line that lists the folder `deps`."""

import threading

import pytest

from shoal.core.errors import UsageError
from shoal.journal import events
from shoal.run.landing.pipeline import LandingPipeline
from tests.support.project import FINISH, bash, steps
from tests.support.swarms import KEEP_BOTH, WAIT, after, at_once, each, heard

LOCK = "echo $(ls deps) > deps.lock"
VALID = 'cd app && test "$(cat deps.lock)" = "$(echo $(ls deps))"'
START = {"app/deps/base": "", "app/deps.lock": "base\n", "notes": "start\n"}


def adding(name, more="true"):
    return bash(f"{more}; cd app; touch deps/{name}; {LOCK}")


def in_order(project, edits, command=f"{LOCK}; touch stray", then=(), **settings):
    """All start from one commit, and each finishes once the one before has landed."""
    started, landed = threading.Barrier(len(edits)), [threading.Event() for _ in edits]

    def listen(event):
        if isinstance(event, events.Landed) and event.agent in edits:
            next(each for each in landed if not each.is_set()).set()

    def script(number, edit):
        def begin(turn):
            started.wait(60)
            return edit

        return steps(begin, after(landed[number - 1], FINISH), *then) if number else steps(begin)

    return project.commit(START).run(
        team="lead",
        lead=steps(at_once(*edits), *[WAIT] * len(edits)),
        worker=each(**{name: script(number, edit) for number, (name, edit) in enumerate(edits.items())}),
        listener=listen,
        **{"check": {"command": VALID}, "lock_files": {"*.lock": command}} | settings,
    )


def test_the_command_resolves_it_and_no_model_does(project):
    run = in_order(project, {name: adding(name) for name in "abc"}, setup=VALID)

    assert (run.status, run.file("app/deps.lock")) == ("passed", "a b base c\n")
    assert (run.report["landed"], run.report["conflicts"]) == (3, 2)
    assert "app/stray" not in run.files()
    assert "merger" not in {turn.model for turn in run.server.turns}
    assert f"`{LOCK}; touch stray` wrote app/deps.lock again" in run.handoff("b").note


def test_a_merger_gets_only_the_other_files(project):
    edits = {name: adding(name, f"echo {name} >> notes") for name in "ab"}
    run = in_order(project, edits, merger=KEEP_BOTH)

    assert (run.status, run.file("app/deps.lock"), run.file("notes")) == ("passed", "a b base\n", "start\na\nb\n")
    assert "- notes:" in heard(run, "merger")
    assert "deps.lock" not in heard(run, "merger")
    assert run.report["conflicts"] == 1


def test_a_failing_command_is_a_refusal_that_the_author_can_act_on(project):
    command = f"if test -e deps/b; then echo b clashes with a; exit 3; fi; {LOCK}"
    run = in_order(project, {"a": adding("a"), "b": adding("b")}, command, [adding("c", "rm app/deps/b")])

    assert "exits with 3:\nb clashes with a" in run.results("b")[1]
    assert (run.status, run.file("app/deps.lock")) == ("passed", "a base c\n")


def test_a_change_of_which_nothing_is_left_is_kept(project):
    run = in_order(project, {"a": adding("a"), "b": bash("echo pinned > app/deps.lock")})

    assert "nothing is left of its change" in run.handoff("b").problem
    assert (run.file("app/deps.lock"), run.file("app/deps.lock", run.kept("b"))) == ("a base\n", "pinned\n")


def test_a_deleted_lock_file_is_for_a_merger(project):
    edits = {"a": adding("a"), "b": bash("rm app/deps.lock")}
    run = in_order(project, edits, merger=steps(bash("rm app/deps.lock")), check={"command": "true"})

    assert "- app/deps.lock:" in heard(run, "merger")
    assert "app/deps.lock" not in run.files()


def test_offering_it_again_under_the_same_key_lands_nothing_twice(project, monkeypatch):
    land = LandingPipeline.land

    async def twice(self, *arguments, **more):
        first = await land(self, *arguments, **more)
        assert await land(LandingPipeline(self.mode._services, self.mode, self._scheduler), *arguments, **more) == first
        return first

    monkeypatch.setattr(LandingPipeline, "land", twice)
    run = in_order(project, {name: adding(name) for name in "ab"})

    assert (run.status, run.report["landed"], run.report["conflicts"]) == ("passed", 2, 1)


@pytest.mark.parametrize(("moves", "lands"), [(1, True), (99, False)])
def test_a_trunk_that_moves_meanwhile_is_tried_again_but_not_for_ever(project, monkeypatch, moves, lands):
    submit, moved = LandingPipeline._submit, []

    async def overtaken(self, offer):
        if offer.note and len(moved) < moves:
            trunk, store = self._context.trunk, self._context.store
            entry = trunk.head.tree.file("app/deps.lock")
            moved.append({"app/deps.lock": type(entry)(entry.mode, store.save(b"moved %d\n" % len(moved)))})
            trunk.advance(trunk.draft(trunk.head, moved[-1], "other", "Move"), f"move {len(moved)}")
        return await submit(self, offer)

    monkeypatch.setattr(LandingPipeline, "_submit", overtaken)
    run = in_order(project, {name: adding(name) for name in "ab"}, check={}, limits={"attempts": 1})

    if lands:
        assert run.file("app/deps.lock") == "a b base\n"
    else:
        assert (len(moved), "6 times in a row" in run.results("b")[1]) == (5, True)
        assert "app/deps/b" in run.files(run.kept("b"))


@pytest.mark.parametrize(("table", "cause"), [({" ": "true"}, "can match no file"), ({"x.lock": " "}, "no command")])
def test_a_bad_entry_is_refused_at_the_start(project, table, cause):
    with pytest.raises(UsageError, match=cause):
        project.commit(START).run(lock_files=table)
