import asyncio
import random
import sqlite3
from contextlib import closing
from copy import copy

import pytest

from shoal.journal import snapshot
from shoal.journal.codec import dump
from shoal.journal.folds.progress import Progress
from shoal.journal.reader import JournalReader
from shoal.journal.snapshot import current_progress, snapshot_path
from shoal.journal.tracker import Tracker
from shoal.journal.writer import Journal
from tests.cli.scripted import HOSTILE, ending, opening, work


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(snapshot, "EVENTS_APART", 7)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.db"


def some_events(chance, count):
    return chance.choices([*opening(), *work(), *work(chance.choice(["plain", HOSTILE])), *ending()], k=count)


def record(path, events, killed=False):
    async def session():
        journal = Journal(path)
        tracker = Tracker(journal)
        for start in range(0, len(events), 5):
            await journal.commit(*map(copy, events[start : start + 5]))
            await asyncio.sleep(0)
        if not killed:
            await tracker.close()
        await journal.close()

    asyncio.run(session())


def assert_same_answers(path):
    with JournalReader(path) as reader:
        for running in (True, False):
            assert dump(current_progress(reader, running)) == dump(Progress.read(reader, running))


def events_folded(path, monkeypatch):
    folded, apply = [], Progress.apply
    with monkeypatch.context() as patch, JournalReader(path) as reader:
        patch.setattr(Progress, "apply", lambda self, event: (folded.append(event), apply(self, event)))
        current_progress(reader)
    return len(folded)


@pytest.mark.parametrize("seed", range(12))
def test_whatever_befalls_the_snapshot_the_answers_are_the_same(path, seed):
    chance, file = random.Random(seed), snapshot_path(path)
    for _ in range(6):
        record(path, some_events(chance, chance.randint(10, 30)), killed=chance.random() < 0.5)
        assert_same_answers(path)
        data = file.read_bytes()
        digit = chance.choice([at for at, byte in enumerate(data) if byte in b"12345678"])
        match chance.choice(["lost", "cut", "altered", "noise", "journal put back", "nothing"]):
            case "lost":
                file.unlink()
            case "cut":
                file.write_bytes(data[:digit])
            case "altered":
                file.write_bytes(data[:digit] + b"9" + data[digit + 1 :])
            case "noise":
                file.write_bytes(chance.randbytes(2000))
            case "journal put back":
                with closing(sqlite3.connect(path)) as database, database:
                    database.execute("DELETE FROM events WHERE number > (SELECT max(number) - 9 FROM events)")
                if chance.random() < 0.5:
                    record(path, some_events(chance, 20))
                    file.write_bytes(data)
        assert_same_answers(path)


def test_a_reader_folds_only_what_the_snapshot_lacks(path, monkeypatch):
    record(path, some_events(random.Random(1), 100), killed=True)
    assert events_folded(path, monkeypatch) <= 20
    record(path, some_events(random.Random(2), 3))
    assert events_folded(path, monkeypatch) == 0
    monkeypatch.setattr(snapshot, "VERSION", snapshot.VERSION + 1)
    assert [events_folded(path, monkeypatch), events_folded(path, monkeypatch)] == [103, 0]


def test_a_snapshot_that_cannot_be_written_harms_nothing(path):
    snapshot_path(path).mkdir()
    record(path, some_events(random.Random(1), 20))
    assert_same_answers(path)
    assert not list(path.parent.glob("*.progress.*"))
