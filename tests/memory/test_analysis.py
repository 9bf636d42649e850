import asyncio
import random

import pytest

from shoal.core.record import Analysis, Record
from shoal.memory.memory import Memory, record_id
from tests.support.memories import publish, rerun, result, use

ROOT = result("start", 10, kind="setup", author="shoal")
CLAIM = result("claim", 30, ROOT)
STEADY = result("steady", 20, ROOT)


def analysis_of(folder, *records):
    publish(folder, "run", *records)
    return use(folder, "reader", lambda memory: memory.analyze("e"))


def texts(listings):
    return [each.record.text for each in listings]


@pytest.mark.parametrize(
    ("later", "status", "evidence", "leaders"),
    [
        ([rerun(CLAIM, "failed", None, "ann")], "unverified", 0, "claim steady"),
        ([rerun(CLAIM, "failed", None, "bob", evaluator="f")], "unverified", 0, "claim steady"),
        ([rerun(CLAIM, "confirmed", 30, "ann", run="later")], "confirmed", 20, "claim steady"),
        ([rerun(CLAIM, "confirmed", 8, "bob")], "confirmed", 20, "steady claim"),
        ([rerun(CLAIM, "partial", 19, "bob")], "contested", 10, "steady claim"),
        ([rerun(CLAIM, "confirmed", 30, "bob"), rerun(CLAIM, "failed", None, "cy")], "contested", 0, "claim steady"),
        (
            [rerun(CLAIM, "failed", None, "bob", time=2), rerun(CLAIM, "confirmed", 30, "bob", time=1)],
            "failed",
            -20,
            "steady",
        ),
        ([result("own", None, CLAIM), result("theirs", None, CLAIM, author="bob")], "unverified", 5, "claim steady"),
        (
            [result(kind, None, CLAIM, kind=kind, author="bob") for kind in ("insight", "fact")],
            "unverified",
            5,
            "claim steady",
        ),
    ],
)
def test_standing(tmp_path, later, status, evidence, leaders):
    analysis = analysis_of(tmp_path, ROOT, CLAIM, STEADY, *later)
    found = use(tmp_path, "reader", lambda memory: memory.find(record_id(CLAIM)))
    assert (found.status, found.evidence, texts(analysis.leaders)) == (status, evidence, [*leaders.split(), "start"])
    assert (found in analysis.contested, found in analysis.unverified) == (
        status == "contested",
        status == "unverified",
    )
    assert any(found in offered for offered in analysis.slots.values()) == (status != "failed")


def test_only_passing_records_of_one_evaluator_rank_in_its_direction(tmp_path):
    low, high = result("low", 1, minimize=True), result("high", 2, minimize=True)
    others = [result("red", 0, minimize=True, passed=False), result("other", 0, minimize=True, evaluator="f")]
    analysis = analysis_of(tmp_path, low, high, *others, result("upside down", 5), Record("fact", "low", "a", "r", 0))
    assert (analysis.records, texts(analysis.leaders)) == (3, ["low", "high"])
    assert use(tmp_path, "reader", lambda memory: memory.analyze("")) == Analysis()


def test_the_lists(tmp_path):
    old = result("old leaf", 25, ROOT, time=1)
    tried, untried = (result(text, None, ROOT, kind="hypothesis") for text in ("tried", "untried"))
    useful, newer = result("useful", None, kind="insight"), result("newer", None, kind="observation", time=9)
    red = [result(f"red {number}", None, ROOT, time=2 + number) for number in range(40)]
    stem = result("stem", 15, ROOT, tried, useful, author="bob", time=50)
    leaves = [result("worse", 12, stem, time=51), result("better", 18, stem, time=52)]
    analysis = analysis_of(tmp_path, ROOT, old, tried, untried, useful, newer, *red, stem, *leaves)
    assert texts(analysis.leaders) == ["old leaf", "better", "stem", "worse", "start"]
    assert (texts(analysis.frontier), texts(analysis.abandoned)) == (["better", "worse"], ["old leaf"])
    assert (texts(analysis.hypotheses), texts(analysis.insights)) == (["untried"], ["useful", "newer"])
    assert texts(analysis.failures) == ["worse", *(f"red {number}" for number in range(39, 30, -1))]
    assert [each.follow_ons for each in analysis.leaders] == [0, 0, 2, 0, 42]


def random_records(chance):
    records = {record_id(ROOT): ROOT}
    for _ in range(120):
        parents = chance.sample(list(records.values())[:25], min(len(records), chance.randint(1, 2)))
        text, score = " ".join(chance.sample("abcdefghijklmnopqrstuvwxyz", 2)), chance.choice([None, *range(8, 14)])
        more = {"author": chance.choice("ab"), "run": chance.choice("rs"), "time": chance.randrange(6)}
        kind = chance.choice(["result", "result", "result", "verification", "verification", "hypothesis", "insight"])
        if kind == "verification":
            record = rerun(parents[0], chance.choice(["confirmed", "partial", "failed"]), score, **more)
        else:
            record = result(text, score, *parents, kind=kind, evaluator=chance.choice("eeeef"), **more)
        records[record_id(record)] = record
    return records


@pytest.mark.parametrize("seed", range(3))
def test_the_answers_do_not_depend_on_the_order_of_arrival_or_on_a_rebuild(tmp_path, seed):
    chance = random.Random(seed)
    records = random_records(chance)

    async def answers(memory):
        lines = [await memory.lineage(oid) for oid in list(records)[-5:]]
        return await memory.analyze("e"), await memory.analyze("f"), await memory.entries("", 1000), lines

    async def shuffled(memory):
        writers, left = [Memory(tmp_path / "shuffled", name) for name in "xyz"], dict(records)
        while left:
            ready = [oid for oid, record in left.items() if left.keys().isdisjoint(record.parents)]
            batch = [left.pop(oid) for oid in chance.sample(ready, min(len(ready), 12))]
            await asyncio.gather(*map(chance.choice(writers).publish, batch))
            await memory.analyze(chance.choice("ef"))
        await asyncio.gather(*(writer.close() for writer in writers))
        before = await answers(memory)
        await memory.reindex()
        return before, await answers(memory)

    publish(tmp_path / "ordered", "run", *records.values())
    expected = use(tmp_path / "ordered", "run", answers)
    assert use(tmp_path / "shuffled", "reader", shuffled) == (expected, expected)
    assert {each.id for each in expected[2]} == records.keys()
    assert len({each.status for each in expected[2]}) == 4
