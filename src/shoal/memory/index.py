"""Finding records. All of this is derived from the graph, so the file may be deleted."""

import re
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from shoal.core.record import Record
from shoal.core.text import printable
from shoal.journal.codec import Loader, dump

FILE = "index-1.db"
"""A change to the schema takes a new name, so that two releases can share a memory."""
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS heads (writer TEXT PRIMARY KEY, head TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS records (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, kind TEXT NOT NULL, time INTEGER NOT NULL, data TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS records_by_time ON records (time, id);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, detail, content = '', tokenize = 'porter unicode61');
"""
_MOST_WORDS = 30


class Index:
    def __init__(self, folder: Path) -> None:
        self._database = sqlite3.connect(folder / FILE, timeout=60)
        self._database.executescript(_SCHEMA)
        self._load: Loader[Record] = Loader(Record)

    def close(self) -> None:
        self._database.close()

    def heads(self) -> dict[str, str]:
        """How far each writer's log has been taken in."""
        return dict(self._database.execute("SELECT writer, head FROM heads"))

    def add(self, writer: str, head: str, records: Iterable[tuple[str, Record]]) -> None:
        with self._database as database:
            for oid, record in records:
                row = [oid, record.kind, record.time, dump(record)]
                added = database.execute("INSERT OR IGNORE INTO records VALUES (NULL, ?, ?, ?, ?)", row)
                if added.rowcount:
                    words = [added.lastrowid, printable(record.text), printable(record.detail)]
                    database.execute("INSERT INTO words (rowid, text, detail) VALUES (?, ?, ?)", words)
            database.execute("INSERT OR REPLACE INTO heads VALUES (?, ?)", [writer, head])

    def starting_with(self, prefix: str) -> dict[str, Record]:
        """At most two, which is enough to tell that a prefix is ambiguous."""
        return self._found("SELECT id, data FROM records WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2", printable(prefix))

    def search(self, query: str, kind: str, most: int) -> dict[str, Record]:
        """The best matches for any of the words, or with no words the newest."""
        of_kind = "?1 IN ('', kind)"
        if not (words := re.findall(r"[^\W_]+", query)[:_MOST_WORDS]):
            return self._found(
                f"SELECT id, data FROM records WHERE {of_kind} ORDER BY time DESC, id LIMIT ?2", kind, most
            )
        statement = (
            f"SELECT id, data FROM words JOIN records ON number = words.rowid WHERE words MATCH ?3 AND {of_kind} "
            "ORDER BY bm25(words, 3, 1), time DESC, id LIMIT ?2"
        )
        return self._found(statement, kind, most, " OR ".join(f'"{word}"' for word in words))

    def _found(self, statement: str, *values: object) -> dict[str, Record]:
        return {oid: self._load(data) for oid, data in self._database.execute(statement, values)}
