"""Write the visible cases into PROJECT_DIR/cases, and the held-out ones beside this file. SQLite gives the results."""

import argparse
import sqlite3
from contextlib import closing
from hashlib import md5
from pathlib import Path
from random import Random

from grammar import TYPES, Grammar

QUERY_TOPICS = ("expressions", "filters", "ordering", "aggregates", "groups", "joins", "subqueries", "compounds")
TOPICS = (*QUERY_TOPICS, "changes", "constraints")
SCRIPTS_A_TOPIC = 2
QUERIES_A_SCRIPT = 30
HASH_THRESHOLD = 60
MOST_ROWS = 200


class Script:
    def __init__(self, database):
        self.database = database
        self.records = [f"hash-threshold {HASH_THRESHOLD}"]
        self.queries = 0

    def statement(self, sql, may_fail=False):
        try:
            self.database.execute(sql)
            self.records.append(f"statement ok\n{sql}")
        except sqlite3.Error:
            if not may_fail:
                raise
            self.records.append(f"statement error\n{sql}")

    def query(self, sql, types, sort):
        found = self.database.execute(sql).fetchmany(MOST_ROWS + 1)
        # An engine that knows nothing could guess an empty result.
        if not 0 < len(found) <= MOST_ROWS:
            return
        rows = [[self._written(value, kind) for value, kind in zip(row, types, strict=True)] for row in found]
        values = [value for row in (sorted(rows) if sort == "rowsort" else rows) for value in row]
        if any(value.isspace() for value in values):  # It would end the record.
            return
        result = "\n".join(sorted(values) if sort == "valuesort" else values)
        if len(values) > HASH_THRESHOLD:
            digest = md5(f"{result}\n".encode(), usedforsecurity=False).hexdigest()
            result = f"{len(values)} values hashing to {digest}"
        self.records.append(f"query {types} {sort}\n{sql}\n----\n{result}")
        self.queries += 1

    def _written(self, value, kind):
        if value is None:
            return "NULL"
        if kind == "R":
            return self.database.execute("SELECT printf('%.3f', ?)", [value]).fetchone()[0]
        return str(value) or "(empty)"


def fill(script, topic, grammar):
    if topic == "constraints":
        columns = "id INTEGER PRIMARY KEY, code TEXT UNIQUE, amount INTEGER NOT NULL, rate REAL DEFAULT 1.5"
        for sql in ("CREATE TABLE keyed(old TEXT)", "DROP TABLE keyed", f"CREATE TABLE keyed({columns})"):
            script.statement(sql)
    elif topic != "expressions":
        for table, scope in grammar.tables.items():
            script.statement(f"CREATE TABLE {table}({', '.join(f'{name} {TYPES[kind]}' for name, kind in scope)})")
            for _ in range(grammar.random.randint(6, 11)):
                script.statement(grammar.insert(table))
        script.statement(f"CREATE INDEX by_one ON {table}({grammar.pick(scope)[0]})")
    while script.queries < QUERIES_A_SCRIPT:
        if topic == "constraints":
            script.statement(grammar.constrained_change(), may_fail=True)
            script.query("SELECT * FROM keyed ORDER BY id", "ITIR", "nosort")
        elif topic == "changes":
            table, scope = grammar.source()
            script.statement(grammar.change(table))
            script.query(f"SELECT * FROM {table}", "".join(kind for _, kind in scope), "rowsort")
        else:
            script.query(*getattr(grammar, topic)())


def write_scripts(folder, seed):
    folder.mkdir(exist_ok=True)
    for topic in TOPICS:
        for number in range(1, SCRIPTS_A_TOPIC + 1):
            with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
                script = Script(database)
                fill(script, topic, Grammar(Random(f"{seed} {topic} {number}")))
            (folder / f"{topic}-{number}.test").write_text("\n\n".join(script.records) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", metavar="PROJECT_DIR", type=Path)
    write_scripts(parser.parse_args().project / "cases", "visible")
    write_scripts(Path(__file__).parent / "held-out", "held out")
