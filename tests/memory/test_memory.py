"""`python -m tests.memory.test_memory` makes the fixture of the current format. Never remake a released one."""

import asyncio
import random
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

import pytest

from shoal.core.errors import RunError
from shoal.core.record import Record
from shoal.git.command import git
from shoal.memory import index
from shoal.memory.commits import FORMAT_VERSION
from shoal.memory.memory import Memory, record_id
from tests.support.memories import code, publish, rerun, result, use

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST = Record("fact", "The lexer drops tabs: naïve.", "peer-1", "run-a", 1_700_000_000, "Line one.\n\nLine two.")
SECOND = Record(
    "failure", "Expanding tabs first breaks strings.", "peer-2", "run-b", 1_700_000_001, "", (record_id(FIRST),)
)
START, CHANGED = code({"src/solve.py": b"STEP = 1\n"}), code({"src/solve.py": b"STEP = 2\n"})
SETUP = result("The starting commit", 9, kind="setup", minimize=True, code=START[0].oid, time=1_700_000_002)
GAIN = result("Double the step", 7.5, SETUP, minimize=True, code=CHANGED[0].oid, group="g1", time=1_700_000_003)
RERUN = rerun(GAIN, "confirmed", 7.5, "bob", minimize=True, time=1_700_000_004)
WORDS = ["lexer", "parser", "tabs", "naïve", "cache", "x\0y", "\ud800", '"', "NEAR("]


@pytest.mark.parametrize("seed", range(3))
def test_nothing_published_is_lost_or_doubled_and_a_rebuilt_index_gives_the_same_answers(tmp_path, seed):
    chance, published = random.Random(seed), {}
    for _ in range(14):
        new = [
            Record(
                chance.choice(["fact", "patch"]), " ".join(chance.choices(WORDS, k=3)), "a", "r", chance.randrange(50)
            )
            for _ in range(chance.randint(1, 6))
        ]
        records = new + list(published.values())[:2]
        published |= zip(publish(tmp_path, f"run-{chance.randrange(3)}", *records), records, strict=True)

    async def answers(memory):
        return [list((await memory.search(word, kind, 1000)).items()) for word in ("", *WORDS) for kind in ("", "fact")]

    before = use(tmp_path, "reader", answers)
    for file in tmp_path.glob(f"{index.FILE}*"):
        file.unlink()
    assert use(tmp_path, "reader", answers) == before
    assert (dict(before[0]), len(before[0])) == (published, len(published))
    assert dict(before[2]) == {oid: record for oid, record in published.items() if "lexer" in record.text}
    assert git(tmp_path / "records.git", "fsck", "--strict") == ""


def test_a_memory_that_git_has_tidied_and_that_has_had_many_writes_still_works(tmp_path):
    async def one_by_one(memory):
        for number in range(40):
            await memory.publish(Record("fact", f"note {number}", "a", "r", number))

    use(tmp_path, "run", one_by_one)
    assert len(list(tmp_path.glob("records.git/objects/pack/*.pack"))) < 40
    git(tmp_path / "records.git", "gc", "--quiet", "--prune=now")
    publish(tmp_path, "run", FIRST)
    (tmp_path / index.FILE).unlink()
    assert len(use(tmp_path, "run", lambda memory: memory.search("", most=100))) == 41


def test_a_damaged_index_names_its_remedy(tmp_path):
    (tmp_path / index.FILE).write_text("not a database" * 100)
    with pytest.raises(RunError, match="delete that file"):
        publish(tmp_path, "run", FIRST)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_memory_opens_whole(tmp_path, version):
    shutil.unpack_archive(FIXTURES / f"memory-format-{version}.tar.xz", tmp_path)
    found = use(tmp_path, "run-c", lambda memory: memory.search(""))
    assert found == {record_id(record): record for record in (FIRST, SECOND, SETUP, GAIN, RERUN)}
    leader = use(tmp_path, "run-c", lambda memory: memory.analyze("e")).leaders[0]
    assert (leader.record, leader.status, leader.evidence) == (GAIN, "confirmed", 20)
    assert git(tmp_path / "records.git", "show", f"{leader.id}:src/solve.py") == "STEP = 2"


def test_reindexing_mends_a_damaged_index(tmp_path):
    publish(tmp_path, "run", FIRST, SECOND)
    (tmp_path / index.FILE).write_text("not a database" * 100)
    assert use(tmp_path, "run", Memory.reindex) == 2


def test_open_memories_see_each_other_and_may_share_a_name(tmp_path):
    async def scenario(memory):
        others = [Memory(tmp_path, "run"), Memory(tmp_path, "other")]
        assert await memory.search("") == {}
        for lap in range(4):
            writers = enumerate([memory, *others])
            await asyncio.gather(*(each.publish(result(f"{lap} {number}", 1)) for number, each in writers))
        await others[1].publish(FIRST)
        await memory.publish(SECOND)
        await asyncio.gather(*(other.close() for other in others))
        return await memory.counts(), await memory.reindex()

    assert use(tmp_path, "run", scenario) == ((14, 0), 14)


def test_a_fault_in_a_shared_write_reaches_the_record_s_own_publisher(tmp_path, monkeypatch):
    good, unlucky, has = result("good", 1), result("unlucky", 2), index.Index.has

    def failing(self, oid):
        if oid == record_id(unlucky):
            raise sqlite3.OperationalError("disk I/O error")
        return has(self, oid)

    async def scenario(memory):
        both_wait = threading.Event()
        memory._thread.submit(both_wait.wait)
        calls = asyncio.gather(memory.publish(good), memory.publish(unlucky), return_exceptions=True)
        await asyncio.sleep(0)
        both_wait.set()
        return await calls, await memory.search("")

    monkeypatch.setattr(index.Index, "has", failing)
    (oid, error), held = use(tmp_path, "run", scenario)
    assert isinstance(error, RunError) and "disk I/O error" in error.message
    assert held == {oid: good}


def test_lookups(tmp_path):
    root = result("start", 1, kind="setup")
    other = result("another start", 1, kind="setup", evaluator="f", time=1)
    left, right = result("left", 2, root, time=2), result("right", 3, root, time=3)
    both = result("both", 4, right, left, time=4)
    publish(tmp_path, "run", root, other, left, right, both, FIRST)

    def records(method, *arguments):
        return [each.record for each in use(tmp_path, "run", lambda memory: method(memory, *arguments))]

    assert records(Memory.lineage, record_id(both)) == [root, right, both]
    assert records(Memory.children, record_id(root)) == [left, right]
    assert (records(Memory.setups), records(Memory.setups, "e")) == ([other, root], [root])
    assert (records(Memory.entries, "e", 2), records(Memory.entries, "", 2)) == ([both, right], [FIRST, both])
    assert use(tmp_path, "run", lambda memory: memory.find(f" {record_id(left)[:8].upper()}")).record == left
    assert [use(tmp_path, "run", lambda memory, p=prefix: memory.find(p)) for prefix in ("", "z", "\ud800")] == [
        None
    ] * 3


PUBLISHER = """
import asyncio, itertools, pathlib, sys
from shoal.core.record import Record
from shoal.memory.memory import Memory

async def main():
    memory = Memory(pathlib.Path(sys.argv[1]), "run")
    for number in itertools.count():
        print(await memory.publish(Record("fact", sys.argv[2], "a", "r", number)), flush=True)

asyncio.run(main())
"""


def test_a_kill_loses_no_published_record(tmp_path):
    published = set()
    for count in (1, 7, 30):
        command = [sys.executable, "-c", PUBLISHER, tmp_path, str(count)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            lines = [child.stdout.readline() for _ in range(count)]
            child.kill()
            published |= set("".join([*lines, child.stdout.read()]).split())
    assert len(published) >= 38
    assert published <= use(tmp_path, "run", lambda memory: memory.search("", most=10_000)).keys()
    assert use(tmp_path, "run", Memory.counts) == (use(tmp_path, "run", Memory.reindex), 0)


async def _fill(memory):
    await memory.publish(SETUP, START[1])
    await memory.publish(GAIN, CHANGED[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        publish(Path(scratch), "run-a", FIRST)
        use(Path(scratch), "run-a", _fill)
        publish(Path(scratch), "run-b", SECOND, RERUN)
        with tarfile.open(FIXTURES / f"memory-format-{FORMAT_VERSION}.tar.xz", "w:xz") as stored:
            stored.add(Path(scratch, "records.git"), "records.git")
