import random
import threading

import pytest

from shoal.journal import events
from shoal.mechanisms.edits import Edit
from shoal.mechanisms.generated import is_generated
from shoal.mechanisms.megafiles.split_rebase import carry
from tests.support.project import FINISH, bash, delegate, steps, write
from tests.support.server import call, say
from tests.support.swarms import CASES, KEEP_BOTH, OFF, after, at_once, each, heard, in_turn, setting, suite, tree

BIG = "".join(f"value_{n}={n}\n" for n in range(60))
SMALL = {"enabled": True, "lines": 50}
START = {"big.sh": BIG} | suite(last=". ./big.sh; test $value_59 = 59")
SPLIT = bash("head -30 big.sh > low.sh; tail -n +31 big.sh > high.sh; printf '. ./low.sh\\n. ./high.sh\\n' > big.sh")
FLAG = call("flag_megafile", path="./big.sh", why="Too long.")


def edit(number, value):
    return call("edit", path="big.sh", old=f"value_{number}={number}\n", new=f"value_{number}={value}\n")


def when_held(count):
    """A listener, and the event that it sets once so many landings wait for a split."""
    held, enough = set(), threading.Event()

    def listen(event):
        if isinstance(event, events.Waiting) and event.on == "split":
            held.add(event.agent)
        if len(held) >= count:
            enough.set()

    return listen, enough


@pytest.mark.parametrize("gate", ["before", "after"])
def test_landings_on_a_flagged_file_are_held_and_carried_over_to_its_parts(project, gate):
    listener, held = when_held(3)
    flagged = threading.Event()
    worker = each(
        a=steps(FLAG + edit(3, "a"), setting(flagged, FINISH)),
        b=steps(after(flagged, edit(29, "b") + edit(50, "b") + write("cases/b", ". ./big.sh; test $value_50 = b"))),
        c=steps(after(flagged, edit(40, "c"))),
    )
    run = tree(
        project.commit(START),
        planner=steps(at_once("a", "b", "c")),
        worker=worker,
        splitter=steps(after(held, SPLIT)),
        megafiles=SMALL,
        check=CASES,
        gate=gate,
        agents=2,
        listener=listener,
    )

    expected = BIG.replace("_3=3\n", "_3=a\n").replace("=29", "=b").replace("=50", "=b").replace("=40", "=c")
    assert (run.status, run.file("low.sh") + run.file("high.sh")) == ("passed", expected)
    assert (run.events(events.Landed)[0].agent, run.report["conflicts"], run.report["kept"]) == ("splitter-1", 0, {})


@pytest.mark.parametrize(("megafiles", "longest"), [(OFF, 60), (SMALL, 30)])
def test_a_file_that_grows_too_large_is_split(project, megafiles, longest):
    run = tree(
        project.commit({}),
        planner=steps(delegate("w")),
        worker=steps(write("big.sh", BIG)),
        splitter=steps(SPLIT),
        megafiles=megafiles,
    )
    assert max(run.file(path).count("\n") for path in run.files()) == longest


@pytest.mark.parametrize(("enabled", "splits"), [(False, 0), (True, 1)])
def test_a_file_in_which_changes_keep_conflicting_is_split(project, enabled, splits):
    everyone = threading.Barrier(3)
    worker = steps(lambda turn: [everyone.wait(60), bash(f"echo {turn.first[0]}=1 >> big.sh")][1])
    run = tree(
        project.commit(START),
        planner=steps(at_once("a", "b", "c")),
        worker=worker,
        merger=KEEP_BOTH,
        splitter=steps(SPLIT),
        megafiles={"enabled": enabled, "lines": 500, "conflicts": 2},
    )

    assert run.report["health"]["engine_tasks"].get("split", 0) == splits
    assert run.report["health"]["hottest_files"][0] == {"path": "big.sh", "conflicts": 2, "landings": 3 + splits}
    assert {"a=1", "b=1", "c=1"} <= set(run.file("high.sh" if splits else "big.sh").split())


@pytest.mark.parametrize(
    ("attempt", "refusal"),
    [
        (bash("head -30 big.sh > low.sh; echo '. ./low.sh' > big.sh"), "It loses tests that pass"),
        (bash("mv big.sh all.sh; echo '. ./all.sh' > big.sh"), "That is no split"),
        (SPLIT + bash("rm cases/last; echo true > cases/other"), "It loses tests that pass"),
    ],
)
def test_a_splitter_that_fails_releases_the_file(project, attempt, refusal):
    listener, held = when_held(1)
    run = tree(
        project.commit(START),
        planner=steps(in_turn("a", "b")),
        worker=each(a=steps(FLAG + edit(3, "a")), b=steps(FLAG)),
        splitter=steps(after(held, attempt)),
        megafiles=SMALL,
        check=CASES,
        limits={"attempts": 2},
        listener=listener,
    )

    assert refusal in heard(run, "splitter")
    assert (run.status, run.file("big.sh")) == ("passed", BIG.replace("_3=3\n", "_3=a\n"))
    assert "splitter-1 has tried, and failed" in run.results("b")[0]
    assert "splitter-1 did not split big.sh" in run.notes()


@pytest.mark.parametrize("why", ["its lines are gone", "it fails there"])
def test_an_edit_that_cannot_be_carried_over_goes_to_a_merger(project, why):
    listener, held = when_held(1)
    spoil = (
        "sed -i 's/^value_40=/export value_40=/' high.sh"
        if why == "its lines are gone"
        else "echo value_40=0 >> big.sh"
    )
    run = tree(
        project.commit(START),
        planner=steps(delegate("a")),
        worker=steps(FLAG + edit(40, "new") + write("cases/new", ". ./big.sh; test $value_40 = new")),
        splitter=steps(after(held, SPLIT + bash(spoil))),
        merger=steps(FINISH, bash("sed -n 's/^+//p' big.sh.shoal-incoming >> big.sh; rm big.sh.shoal-incoming")),
        megafiles=SMALL,
        check=CASES,
        listener=listener,
    )

    assert "big.sh: it was split into big.sh, high.sh, low.sh" in heard(run, "merger")
    assert "A conflict is still open" in heard(run, "merger")
    assert (run.status, run.report["tests"]["passed"]) == ("passed", 2)


def test_generated_lock_and_exempt_files_and_those_that_were_large_already_are_left_alone(project):
    files = {"Cargo.lock": BIG, "api.go": f"// Code generated by x. DO NOT EDIT.\n{BIG}", "data/table.c": BIG}
    flags = [call("flag_megafile", path=path) for path in (*files, "missing", "check.sh")]
    worker = each(a=steps(*(write(*pair) for pair in files.items()), edit(1, "x")), b=steps(*flags))
    run = tree(
        project.commit(START),
        planner=steps(in_turn("a", "b")),
        worker=worker,
        splitter=lambda turn: say("Never asked."),
        megafiles=SMALL | {"exempt": "data/"},
        check=CASES,
    )

    assert ["will not be split" in result for result in run.results("b")] == [True] * 5 + [False]
    assert run.report["health"]["engine_tasks"] == {}


def test_a_carried_edit_gives_what_the_edit_gave_or_is_not_carried():
    assert sum(_is_carried_rightly(random.Random(seed)) for seed in range(500)) > 350


def _is_carried_rightly(chance):
    old = [chance.choice([f"line {n}\n", f"line {n}\r\n", "}\n", "\n"]) for n in range(40)]
    new = old[:]
    for at in sorted(chance.sample(range(41), chance.randint(1, 3)), reverse=True):
        new[at : at + chance.randint(0, 2)] = [f"new {at}\n"] * chance.randint(0, 2)
    cuts = [0, *sorted(chance.sample(range(1, 40), 2)), 40]
    parts = {str(n): "".join(old[cuts[n] : cuts[n + 1]]) for n in range(3)}

    carried = carry(Edit("".join(old), "".join(new)), parts)
    assert carried is None or "".join((parts | carried).values()) == "".join(new)
    return carried is not None


def test_an_insertion_at_an_edge_is_not_carried_past_another_that_got_there_first():
    old, half = "a = 1\ndef pay():\n    charge()\n", "def pay():\n    charge()\n"
    assert carry(Edit(old, f"{old}new\n"), {"a": "a = 1\n", "b": half}) == {"b": f"{half}new\n"}
    assert carry(Edit(old, f"{old}new\n"), {"a": "a = 1\n", "b": f"{half}    audit()\n"}) is None
    assert carry(Edit(old, f"new\n{old}"), {"a": "other\na = 1\n", "b": half}) is None


@pytest.mark.parametrize(
    ("opening", "generated"),
    [
        ("# This file was automatically generated by make.", True),
        ("/* Auto-generated from a.y */", True),
        ('"""Adds the ids generated by the server."""', False),
        ("# Do not edit the input in place.", False),
    ],
)
def test_only_a_notice_marks_a_file_as_generated(opening, generated):
    assert is_generated("a.c", f"{opening}\ncode") == generated
