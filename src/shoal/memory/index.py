import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shoal.core.record import RESULT, VERIFICATION, Listing, Record
from shoal.core.text import printable
from shoal.journal.codec import Loader, dump
from shoal.memory import ranking
from shoal.memory.graph import Graph, locked

FILE = "index-2.db"
"""A change to the schema takes a new name, so that two releases can share a memory."""
INSIGHTS = "kind IN ('insight', 'observation', 'report')"
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -32000;
CREATE TABLE IF NOT EXISTS heads (writer TEXT PRIMARY KEY, head TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS unreadable (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS records (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, kind TEXT NOT NULL, time INTEGER NOT NULL,
    evaluator TEXT NOT NULL, minimize INTEGER NOT NULL, merit REAL, is_setback INTEGER NOT NULL,
    status TEXT NOT NULL DEFAULT 'unverified', evidence INTEGER NOT NULL DEFAULT 0,
    follow_ons INTEGER NOT NULL DEFAULT 0, text TEXT NOT NULL, data TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS edges (parent INTEGER, child INTEGER, PRIMARY KEY (parent, child)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS findings (
    target INTEGER, verifier TEXT, verification INTEGER NOT NULL, PRIMARY KEY (target, verifier)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_time ON records (time, id);
CREATE INDEX IF NOT EXISTS by_evaluator ON records (evaluator, minimize, time, id);
CREATE INDEX IF NOT EXISTS by_merit ON records (evaluator, minimize, merit DESC, time, id, kind, status, follow_ons)
    WHERE merit IS NOT NULL;
CREATE INDEX IF NOT EXISTS setups ON records (time, id) WHERE kind = 'setup';
CREATE INDEX IF NOT EXISTS results ON records (evaluator, minimize, time, id) WHERE kind = 'result';
CREATE INDEX IF NOT EXISTS setbacks ON records (evaluator, minimize, time, id) WHERE is_setback;
CREATE INDEX IF NOT EXISTS contested ON records (evaluator, minimize, merit) WHERE status = 'contested';
CREATE INDEX IF NOT EXISTS untried ON records (evaluator, minimize, evidence, time, id)
    WHERE kind = 'hypothesis' AND follow_ons = 0;
CREATE INDEX IF NOT EXISTS insights ON records (evaluator, minimize, evidence, time, id) WHERE {INSIGHTS};
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, detail, content = '', tokenize = 'porter unicode61');
"""
_MOST_WORDS = 30


class Index:
    """The records and their ranking, in SQLite. All of it is derived from the graph, so the file may be deleted."""

    def __init__(self, folder: Path) -> None:
        self._load: Loader[Record] = Loader(Record)
        with locked(folder / "index.lock"):  # SQLite does not wait to change the journal mode.
            self._database = sqlite3.connect(folder / FILE, timeout=120, isolation_level=None)
            try:
                self._database.executescript(_SCHEMA)
            except sqlite3.DatabaseError:
                self.close()
                raise

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self, mode: str = "DEFERRED") -> Iterator[None]:
        self._database.execute(f"BEGIN {mode}")
        with self._database:
            yield

    def catch_up(self, graph: Graph, rebuild: bool = False) -> None:
        """Take in what any writer has added. If a log was deleted or rewritten, start again."""
        if not rebuild and self._heads() == graph.heads():
            return
        with self.transaction("IMMEDIATE"):
            taken, heads = self._heads(), graph.heads()
            moved = (writer for writer in heads if heads[writer] != taken.get(writer) and not rebuild)
            logs = [graph.logged(heads[writer], taken.get(writer, "")) for writer in moved]
            if rebuild or None in logs or taken.keys() - heads.keys():
                for table in ("heads", "unreadable", "records", "edges", "findings"):
                    self._database.execute(f"DELETE FROM {table}")
                self._database.execute("INSERT INTO words (words) VALUES ('delete-all')")
                logs = [graph.logged(head, "") for head in heads.values()]
            for oid, record in graph.records((oid for log in logs for oid in log or ()), self._is_known):
                self._insert(oid, record)
            self._database.executemany("INSERT OR REPLACE INTO heads VALUES (?, ?)", heads.items())

    def add(self, writer: str, before: str, head: str, records: Iterable[tuple[str, Record]]) -> bool:
        """Take in one step of a log without reading it back. False if the index was not at the step before."""
        with self.transaction("IMMEDIATE"):
            if (self.rows("SELECT head FROM heads WHERE writer = ?", writer) or [("",)]) != [(before,)]:
                return False
            for oid, record in records:
                if not self._is_known(oid):
                    self._insert(oid, record)
            self._database.execute("INSERT OR REPLACE INTO heads VALUES (?, ?)", [writer, head])
        return True

    def has(self, oid: str) -> bool:
        return bool(self.rows("SELECT 1 FROM records WHERE id = ?", oid))

    def rows(self, statement: str, *values: object) -> list[Any]:
        return self._database.execute(statement, values).fetchall()

    def listings(self, clauses: str, *values: object) -> list[Listing]:
        rows = self.rows(f"SELECT id, data, status, evidence, follow_ons FROM records {clauses}", *values)
        return [Listing(oid, self._load(data), *rest) for oid, data, *rest in rows]

    def starting_with(self, prefix: str) -> list[Listing]:
        """At most two records, which is enough to tell that a prefix is ambiguous."""
        return self.listings("WHERE id >= ?1 AND id < ?1 || 'g' ORDER BY id LIMIT 2", printable(prefix))

    def lineage(self, oid: str) -> list[Listing]:
        chain: list[Listing] = []
        while found := self.listings("WHERE id = ?", printable(oid)):
            chain += found
            oid = next(iter(found[0].record.parents), "")
        return chain[::-1]

    def children(self, oid: str) -> list[Listing]:
        clauses = "JOIN edges ON child = number WHERE parent = (SELECT number FROM records WHERE id = ?)"
        return self.listings(f"{clauses} ORDER BY time, id", printable(oid))

    def setups(self, evaluator: str) -> list[Listing]:
        clauses = "INDEXED BY setups WHERE kind = 'setup' AND ?1 IN ('', evaluator) ORDER BY time DESC, id DESC"
        return self.listings(clauses, printable(evaluator))

    def entries(self, evaluator: str, most: int) -> list[Listing]:
        clauses = "INDEXED BY by_time WHERE ?1 IN ('', evaluator) ORDER BY time DESC, id DESC LIMIT ?2"
        return self.listings(clauses, printable(evaluator), most)

    def search(self, query: str, kind: str, most: int) -> list[Listing]:
        """The best matches for any of the words, or with no query the newest."""
        of_kind, kind = "?1 IN ('', kind)", printable(kind)
        if query.strip() in ("", "*"):
            return self.listings(f"WHERE {of_kind} ORDER BY time DESC, id LIMIT ?2", kind, most)
        if not (words := re.findall(r"[^\W_]+", query)[:_MOST_WORDS]):
            return []
        clauses = (
            f"JOIN words ON number = words.rowid WHERE words MATCH ?3 AND {of_kind} "
            "ORDER BY bm25(words, 3, 1), time DESC, id LIMIT ?2"
        )
        return self.listings(clauses, kind, most, " OR ".join(f'"{word}"' for word in words))

    def counts(self) -> tuple[int, int]:
        """The numbers of records, and of commits that were passed over."""
        [(read, unread)] = self.rows("SELECT (SELECT count(*) FROM records), (SELECT count(*) FROM unreadable)")
        return read, unread

    def _heads(self) -> dict[str, str]:
        """How far each writer's log has been taken in."""
        return dict(self.rows("SELECT writer, head FROM heads"))

    def _is_known(self, oid: str) -> bool:
        return self.has(oid) or bool(self.rows("SELECT 1 FROM unreadable WHERE id = ?", oid))

    def _insert(self, oid: str, record: Record | None) -> None:
        """Add a record. Its parents are in already, so each change to them is made exactly once."""
        execute = self._database.execute
        if not record:
            execute("INSERT INTO unreadable VALUES (?)", [oid])
            return
        parents = {
            parent: (number, self._load(data))
            for parent in record.parents
            for number, data in self.rows("SELECT number, data FROM records WHERE id = ?", parent)
        }
        first = parents.get(record.parents[0]) if parents else None
        text = printable(record.text)
        number = execute(
            "INSERT INTO records (id, kind, time, evaluator, minimize, merit, is_setback, text, data) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                oid, printable(record.kind), record.time, printable(record.evaluator), record.minimize,
                ranking.merit(record), ranking.is_setback(record, first[1] if first else None), text, dump(record),
            ],
        ).lastrowid  # fmt: skip
        execute("INSERT INTO words (rowid, text, detail) VALUES (?, ?, ?)", [number, text, printable(record.detail)])
        for target, parent in parents.values():
            execute("INSERT INTO edges VALUES (?, ?)", [target, number])
            is_comparable = ranking.is_comparable(record, parent)
            if record.kind != VERIFICATION:
                changes = [ranking.support(record, parent), record.kind == RESULT and is_comparable, target]
                execute(
                    "UPDATE records SET evidence = evidence + ?, follow_ons = follow_ons + ? WHERE number = ?", changes
                )
            elif is_comparable and ranking.is_independent(record, parent):
                self._weigh(target, parent, number, Listing(oid, record))

    def _weigh(self, target: int, claim: Record, number: int | None, verification: Listing) -> None:
        found = self.listings("JOIN findings ON verification = number WHERE target = ?", target)
        newest = {(each.record.run, each.record.author): each for each in found}
        verifier = verification.record.run, verification.record.author
        if (last := newest.get(verifier)) and (last.record.time, last.id) > (verification.record.time, verification.id):
            return
        before = [each.record for each in found]
        after = [each.record for each in (newest | {verifier: verification}).values()]
        self._database.execute("INSERT OR REPLACE INTO findings VALUES (?, ?, ?)", [target, dump(verifier), number])
        gain = ranking.weight(after) - ranking.weight(before)
        self._database.execute(
            "UPDATE records SET evidence = evidence + ?, status = ?, merit = ? WHERE number = ?",
            [gain, ranking.status(after), ranking.merit(claim, after), target],
        )
