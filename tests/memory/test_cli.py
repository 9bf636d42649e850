import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from shoal.core.folders import shoal_home
from shoal.core.record import Listing, Record
from shoal.memory.drawing import as_dot, as_text
from shoal.memory.memory import Memory
from shoal.stored.home import memory_of
from tests.support.memory_cli import FILES, SCORE, Commands


@pytest.fixture
def memory(project):
    return Commands(project.commit(FILES))


def folder_of(project):
    return memory_of(shoal_home(os.environ), project.root)


def plant(project, *records):
    """Publish records as they stand, as another clone might have."""

    async def publish():
        store = Memory(folder_of(project), "other")
        ids = [await store.publish(record) for record in records]
        await store.close()
        return ids

    return asyncio.run(publish())


def test_results_are_judged_ranked_and_checked_out(memory, project, tmp_path):
    start = project.git("rev-parse", "HEAD")
    first = memory.result(5, *SCORE, "--detail", "The score is 99.")
    assert (first["score"], first["passed"], first["detail"]) == (5, True, "The score is 99.")
    idea = memory("publish", " Hypothesis", "More is\nbetter", "--parent", first["id"][:7].upper())
    assert (idea["text"], idea["score"], idea["evaluator"]) == ("More is better", None, first["evaluator"])
    project.commit({"value": "8\n", "notes": "The branch has moved.\n"}).put({"value": "0\n"})
    second = memory("publish", "result", "Eight", "--from", "main", "--parent", idea["id"])
    assert (second["score"], second["parents"]) == (8, [first["id"], idea["id"]])
    broken = memory.result("nothing")
    assert (broken["passed"], broken["scores"], broken["parents"]) == (False, [], first["parents"])

    assert [each["score"] for each in memory("lineage", second["id"])["records"]] == [1, 5, 8]
    assert memory("analyze")["leaders"][0]["id"] == second["id"]
    assert f"Leaders:\n  {second['id'][:10]}  result  8" in memory.text("analyze").out
    assert set(memory("show", first["id"])["children"]) == {idea["id"], second["id"]}
    assert [each["id"] for each in memory("search", "better", "--kind", "hypothesis")["records"]] == [idea["id"]]
    marked = [line.split()[1] for line in memory.text("graph").out.splitlines()[:5] if line.startswith("*")]
    assert marked == [oid[:10] for oid in (*first["parents"], first["id"], second["id"])]
    drawn = memory("graph", "--most", 2)
    assert (len(drawn["records"]), drawn["records"][0]["id"], drawn["left_out"]) == (2, second["id"], 3)

    before = project.git("status", "--porcelain", "--branch"), project.git("rev-parse", "HEAD")
    taken = memory("checkout", second["id"])
    assert taken["commands"] == {"score": "sh score.sh"}
    assert project.git("log", "--format=%s", f"{start}..{taken['branch']}").splitlines() == ["Eight", "Try 5"]
    assert project.git("rev-parse", f"{taken['branch']}~2") == start
    assert memory("checkout", second["id"]) == taken
    project.git("branch", "-f", taken["branch"], start)
    assert memory("checkout", second["id"])["branch"] == f"{taken['branch']}-2"
    assert project.git("rev-parse", taken["branch"]) == start
    assert before == (project.git("status", "--porcelain", "--branch"), project.git("rev-parse", "HEAD"))
    project.git("fsck", "--strict")

    memory("checkout", first["id"], "--out", tmp_path / "new folder")
    assert {file.name: file.read_text() for file in (tmp_path / "new folder").iterdir()} == FILES | {"value": "5\n"}
    assert "not an empty folder" in memory.refusal("checkout", second["id"], "--out", project.root)
    assert "has no code" in memory.refusal("checkout", idea["id"])

    analysis = memory("analyze")
    for file in folder_of(project).glob("index-*"):
        file.write_text("damaged" * 1000)
    assert memory("reindex") == {"records": 5, "unreadable": 0}
    assert memory("analyze") == analysis
    assert [path.name for path in folder_of(project).parent.iterdir()] == ["memory"]


def test_a_verification_is_a_rerun_by_another_on_new_seeds(project):
    memory = Commands(project.commit({"value": "1\n", "score.sh": "echo $(( $(cat value) - SHOAL_SEED ))\n"}))
    claim = memory.result(50, *SCORE, author="Ada  L")
    assert claim["scores"] == [50, 49, 48]
    assert "someone else" in memory.refusal("verify", claim["id"], "--author", " ADA l")
    assert "only a result" in memory.refusal("verify", claim["parents"][0], "--author", "bob")
    project.commit({"score.sh": "echo 49\n"})
    first, second = (memory("verify", claim["id"], "--author", "bob", code=1) for _ in range(2))
    assert (first["finding"], first["parents"], second["target_status"]) == ("failed", [claim["id"]], "failed")
    assert len({*claim["scores"], *first["scores"], *second["scores"]}) == 9


def test_the_scorer_and_the_code_must_be_right(memory, project):
    assert "nothing to judge" in memory.refusal("publish", "result", "x")
    assert "very files of HEAD" in memory.refusal("publish", "result", "x", *SCORE)
    project.put({"value": "2\n"})
    assert "cannot be judged here" in memory.refusal("publish", "result", "x", "--score", "no-such-program")
    assert memory.texts() == []
    project.put({"shoal.toml": '[check]\nscore = "sh score.sh"\nminimize = true\n', ".env": "KEY=1\n"})
    published = memory.text("publish", "result", "Two", "--json")
    assert "not published: .env" in published.err
    first = json.loads(published.out)
    assert (first["score"], first["minimize"]) == (2, True)
    project.put({"score.sh": "echo 0\n"})
    assert "protected, and differ from the setup's: score.sh" in memory.refusal("publish", "result", "Forged")
    assert "cannot change check" in memory.refusal("publish", "result", "Forged", "--set", "check.score=echo 0")
    assert memory.texts() == ["The starting commit", "Two"]


def test_evaluators_are_kept_apart(memory):
    one = memory.result(5, *SCORE)
    other = memory.result(7, "--score", "sh score.sh; echo 3")
    analysis = memory("analyze")
    assert {analysis["evaluator"], *analysis["other_evaluators"]} == {one["evaluator"], other["evaluator"]}
    assert "1 other evaluator" in memory.text("graph").out
    for record in (one, other):
        leaders = memory("analyze", "--evaluator", record["evaluator"][:8])["leaders"]
        assert {each["id"] for each in leaders} - {*record["parents"]} == {record["id"]}
    assert "no evaluator" in memory.refusal("analyze", "--evaluator", "z")


@pytest.mark.parametrize(
    ("detail", "cause"),
    [('{"sandbox": "none"}', "may not set sandbox"), ('{"check": 3}', "check"), ("[", "cannot be used")],
)
def test_a_setup_is_untrusted(memory, project, detail, cause):
    tree = project.git("rev-parse", "HEAD^{tree}")
    store = Memory(folder_of(project), "other")
    asyncio.run(store.take_tree(project.root, tree))
    asyncio.run(store.close())
    plant(project, Record("setup", "Start", "shoal", "run", 1, detail, evaluator="e", code=tree, passed=True))
    project.put({"value": "2\n"})
    assert cause in memory.refusal("publish", "result", "Two")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["publish", "verification", "x"], "cannot be published"),
        (["publish", "insight", " "], "TEXT must have"),
        (["publish", "insight", "x", "--score", "echo 1"], "Only a result"),
        (["publish", "insight", "x", "--author", "Shoal"], "cannot be an author"),
        (["publish", "insight", "x", "--parent", "abc"], "no record abc"),
        (["publish", "result", "x", "--from", ""], "is empty"),
        (["show", ""], "not the start of an id"),
        (["graph", "--format", "png"], "no format"),
    ],
)
def test_bad_input_is_refused(memory, arguments, cause):
    assert cause in memory.refusal(*arguments)


def test_text_stays_text(memory, project):
    (oid,) = plant(project, Record("insight", 'a\x1b[2J"];\\N&lt;', "e\x07ve", "run", 1, "one\nKind       forged"))
    for command in (["show", oid], ["search"], ["lineage", oid], ["graph"], ["graph", "--format", "dot"]):
        out = memory.text(*command).out
        assert "\\x1b[2J" in out
        assert not {"\x1b", "\x07"} & set(out)
        assert "\nKind       forged" not in out
    assert r'e\\x07ve: a\\x1b[2J\"];\\N&amp;lt;"];' in out


def test_the_drawing():
    family = {"a": "", "b": "a", "c": "a", "d": "b", "e": "b", "f": "cd", "g": "z"}
    listings = [
        Listing(name, Record("insight", "x", "ada", "run", time, parents=tuple(parents)))
        for time, (name, parents) in enumerate(family.items())
    ]
    assert [line.replace(" insight  ada: x", "") for line in as_text(listings, {"a", "c"})] == [
        "* a",
        "|-o b",
        "| |-o d",
        "| o e",
        "* c",
        "o f  (builds on d)",
        "",
        "o g  (builds on z)",
    ]
    edges = [line.strip() for line in as_dot(listings, {"a", "c"}) if "->" in line]
    assert len(edges) == 6
    assert {'"a" -> "c" [penwidth=3];', '"d" -> "f" [style=dashed];', '"a" -> "b";'} < set(edges)


def test_commands_at_once_lose_nothing(memory, project):
    with ExitStack() as stack:
        processes = [stack.enter_context(project.shoal("memory", "publish", "insight", word)) for word in "abc"]
        assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 3
    assert memory("reindex")["records"] == 3
    assert len(memory("sync")["stored"]) == 1


def test_help_imports_no_work():
    code = (
        "import sys, shoal.cli; print([name for name in ('pygit2', 'pydantic', 'shoal.memory') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_memory_without_a_setup_says_what_it_has(memory, project):
    assert memory.text("search").out == "The memory is empty.\n"
    plant(project, *(Record("fact", f"Note {number}", "ann", "run", number) for number in range(2)))
    assert "no analysis will list it" in memory.text("publish", "insight", "Early", "--author", "ada").out
    assert "lists its 3 notes" in memory.text("analyze").out
    assert memory("graph", "--most", 1)["left_out"] == 2
    assert memory.text("search", "+=").out == "No record matches.\n"
    assert 'no record of kind "facts"' in memory.text("search", "note", "--kind", "facts").out


def test_a_confirmed_failure_does_not_read_as_a_success(memory):
    short = memory.result("nothing", *SCORE)["id"][:10]
    said = memory.text("verify", short, "--author", "bob").out
    assert "Judged     does not pass, confirmed" in said
    assert f"The failure of result {short} is now confirmed." in said
    assert "Judged     does not pass, confirmed" in memory.text("show", short).out
