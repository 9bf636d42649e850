"""`python -m tests.memory.test_memory` makes the fixture of the current format. Never remake a released one."""

import asyncio
import random
import tarfile
import tempfile
from pathlib import Path

import pytest

from shoal.core.errors import RunError
from shoal.core.record import Record
from shoal.gitstore.command import git
from shoal.memory import index
from shoal.memory.commits import FORMAT_VERSION
from shoal.memory.memory import Memory, record_id

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST = Record("fact", "The lexer drops tabs: naïve.", "peer-1", "run-a", 1_700_000_000, "Line one.\n\nLine two.")
SECOND = Record(
    "failure", "Expanding tabs first breaks strings.", "peer-2", "run-b", 1_700_000_001, "", (record_id(FIRST),)
)
WORDS = ["lexer", "parser", "tabs", "naïve", "cache", "x\0y", "\ud800", '"', "NEAR("]


def use(folder, writer, work):
    async def scenario():
        memory = Memory(folder, writer)
        try:
            return await work(memory)
        finally:
            await memory.close()

    return asyncio.run(scenario())


def publish(folder, writer, *records):
    return use(folder, writer, lambda memory: asyncio.gather(*map(memory.publish, records)))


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
    assert len(list(tmp_path.glob("records.git/objects/pack/*.pack"))) <= 32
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
    with tarfile.open(FIXTURES / f"memory-format-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    found = use(tmp_path, "run-c", lambda memory: memory.search("tab"))
    assert found == {record_id(record): record for record in (FIRST, SECOND)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        publish(Path(scratch), "run-a", FIRST)
        publish(Path(scratch), "run-b", SECOND)
        with tarfile.open(FIXTURES / f"memory-format-{FORMAT_VERSION}.tar.xz", "w:xz") as stored:
            stored.add(Path(scratch, "records.git"), "records.git")
