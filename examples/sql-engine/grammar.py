"""Random SQL within SPEC.md. Types are never mixed and reals are quarters, so that each result is exact."""

TYPES = {"I": "INTEGER", "R": "REAL", "T": "TEXT"}
_WORDS = ("ash", "Birch", "cedar", "elm", "FIR", "oak tree", " pine", "it''s", "", "yew", "Ash", "alder", "larch")
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")


class Grammar:
    """A scope is a list of columns, each a name and a type."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.tables = {}
        for table in random.sample(("parts", "staff", "trips", "plots", "boats", "lamps", "songs", "tolls"), 3):
            names = random.sample(("a", "b", "c", "d", "e", "n", "qty", "size", "tag", "cost", "zone"), 5)
            self.tables[table] = list(zip(names, random.sample("IIIRT", 5), strict=True))

    def literal(self, kind, nulls=0.0):
        if self.random.random() < nulls:
            return "NULL"
        if kind == "T":
            return f"'{self.pick(_WORDS)}'"
        return str(self.random.randint(-4, 12) if kind == "I" else self.random.randint(-20, 80) / 4)

    def column(self, scope, kind):
        names = [name for name, each in scope if each == kind]
        return self.pick(names) if names else self.literal(kind, 0.05)

    def value(self, scope, kind, depth):
        if depth == 0:
            return self.column(scope, kind) if self.random.random() < 0.8 else self.literal(kind)

        def of(inner=kind):
            return self.value(scope, inner, self.random.randrange(depth))

        forms = [
            lambda: f"CASE WHEN {self.condition(scope, depth - 1)} THEN {of()} ELSE {of()} END",
            lambda: f"CASE {of('I')} WHEN {self.literal('I')} THEN {of()} WHEN {of('I')} THEN {of()} END",
            lambda: f"{self.pick(('coalesce', 'nullif'))}({of()}, {of()})",
        ]
        forms += {
            "I": [
                lambda: f"{of()} {self.pick('+-')} {of()} * {self.literal('I')}",
                lambda: f"({of()} {self.pick('+-')} {of()}) {self.pick('/%')} {of()}",
                lambda: f"{self.pick(('abs', '- '))}({of()})",
                lambda: self.pick((f"length({of('T')})", f"CAST({of('R')} AS INTEGER)")),
                lambda: f"({self.condition(scope, depth - 1)})",
            ],
            "R": [
                lambda: f"{of()} {self.pick('+-')} {of()} * {self.literal('I')}",
                lambda: self.pick((f"abs({of()})", f"CAST({of('I')} AS REAL) / 4")),
            ],
            "T": [
                lambda: f"{of()} || {of()}",
                lambda: f"{self.pick(('upper', 'lower', 'trim'))}({of()})",
                lambda: f"substr({of()}, {self.random.randint(1, 3)}, {self.random.randint(1, 4)})",
                lambda: f"replace({of()}, '{self.pick('aer')}', '{self.pick(('', 'X', 'oo'))}')",
                lambda: f"CAST({of('I')} AS TEXT)",
            ],
        }[kind]
        return self.pick(forms)()

    def condition(self, scope, depth):
        kind, negation = self.pick("IIRT"), self.pick(("", "", "NOT "))

        def of(inner=kind):
            return self.value(scope, inner, self.random.randint(0, depth))

        forms = [
            lambda: f"{of()} {self.pick(_COMPARISONS)} {of()}",
            lambda: f"{of()} {self.pick(_COMPARISONS)} {self.literal(kind)}",
            lambda: f"{of()} IS {negation}NULL",
            lambda: f"{of()} {negation}BETWEEN {self.literal(kind)} AND {of()}",
            lambda: f"{of()} {negation}IN ({', '.join(self.literal(kind, 0.1) for _ in range(4))})",
            lambda: f"{of('T')} {negation}LIKE '{self.pick(('a%', '%r%', '_l%', '%E', '___', 'fir'))}'",
        ]
        if depth and self.random.random() < 0.6:
            left, right = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            return self.pick((f"{left} AND {right}", f"{left} OR {right}", f"NOT ({left} OR {right})"))
        return self.pick(forms)()

    def source(self, alias=""):
        table = self.pick(list(self.tables))
        if not alias:
            return table, self.tables[table]
        return f"{table} AS {alias}", [(f"{alias}.{name}", kind) for name, kind in self.tables[table]]

    def outputs(self, scope, depth, kinds=""):
        kinds = kinds or "".join(self.random.choices("IIRT", k=self.random.randint(1, 3)))
        return ", ".join(self.value(scope, kind, depth) for kind in kinds), kinds

    def where(self, scope, depth=0):
        return f" WHERE {self.condition(scope, depth)}" if self.random.random() < 0.7 else ""

    def aggregate(self, scope):
        name = self.pick(("count", "sum", "avg", "min", "max"))
        kind = self.pick("IIR" if name in ("sum", "avg") else "IRT")
        call = f"{name}({self.pick(('', '', 'DISTINCT '))}{self.value(scope, kind, self.pick((0, 0, 1)))})"
        return ("count(*)", "I") if self.random.random() < 0.1 else (call, {"count": "I", "avg": "R"}.get(name, kind))

    # Each of these gives a query, its types and its sort mode.

    def expressions(self):
        outputs, kinds = self.outputs([], 2)
        return f"SELECT {outputs}", kinds, "nosort"

    def filters(self):
        table, scope = self.source()
        outputs, kinds = self.outputs(scope, self.pick((0, 1, 2)))
        sort = self.pick(("rowsort", "rowsort", "valuesort"))
        return f"SELECT {outputs} FROM {table} WHERE {self.condition(scope, 2)}", kinds, sort

    def ordering(self):
        table, scope = self.source()
        outputs, kinds = self.outputs(scope, self.pick((0, 1)))
        # Every column is a key, so rows that tie are alike.
        numbers = self.random.sample(range(1, len(kinds) + 1), len(kinds))
        keys = ", ".join(f"{number}{self.pick(('', ' ASC', ' DESC'))}" for number in numbers)
        distinct = self.pick(("", "DISTINCT "))
        keys = keys if distinct else self.pick(("", f"{self.column(scope, 'I')} DESC, ")) + keys
        limit = self.pick(("", " LIMIT 5", f" LIMIT {self.random.randint(1, 6)} OFFSET {self.random.randint(1, 4)}"))
        return f"SELECT {distinct}{outputs} FROM {table}{self.where(scope)} ORDER BY {keys}{limit}", kinds, "nosort"

    def aggregates(self):
        table, scope = self.source()
        calls, kinds = zip(*(self.aggregate(scope) for _ in range(self.random.randint(1, 3))), strict=True)
        return f"SELECT {', '.join(calls)} FROM {table}{self.where(scope, 1)}", "".join(kinds), "nosort"

    def groups(self):
        table, scope = self.source()
        (key, key_kind), (call, kind) = self.pick(scope), self.aggregate(scope)
        having = self.pick(("", " HAVING count(*) > 1", f" HAVING max({self.column(scope, 'I')}) > 3"))
        return (
            f"SELECT {key}, {call} FROM {table}{self.where(scope)} GROUP BY {key}{having}",
            key_kind + kind,
            "rowsort",
        )

    def joins(self):
        sources, scope = self.source("x")
        for alias in self.pick(("y", "y", "yz")):
            (other, columns), kind = self.source(alias), self.pick("IIT")
            link = f"{self.column(scope, kind)} = {self.column(columns, kind)}"
            sources += self.pick((f" JOIN {other} ON {link}", f" LEFT JOIN {other} ON {link}", f", {other}"))
            scope += columns
        outputs, kinds = self.outputs(scope, 0)
        return f"SELECT {outputs} FROM {sources}{self.where(scope)}", kinds, "rowsort"

    def subqueries(self):
        (outer, scope), (inner, columns) = self.source("x"), self.source("y")
        outputs, kinds = self.outputs(scope, 0)
        own, theirs, negation = self.column(scope, "I"), self.column(columns, "I"), self.pick(("", "NOT "))
        linked = f"FROM {inner} WHERE {theirs} {self.pick(_COMPARISONS)} {own}"
        call, kind = self.pick((("count(*)", "I"), (f"max({theirs})", "I"), (f"avg({theirs})", "R")))
        start = f"SELECT {outputs} FROM {outer} WHERE"
        forms = (
            (f"{start} {negation}EXISTS (SELECT 1 {linked})", kinds),
            (f"{start} {own} {negation}IN (SELECT {theirs} FROM {inner}{self.where(columns)})", kinds),
            (f"{start} {own} > (SELECT {call} FROM {inner}{self.where(columns)})", kinds),
            (f"SELECT {outputs}, (SELECT {call} {linked}) FROM {outer}", kinds + kind),
            (f"SELECT s.v * 2 FROM (SELECT {self.value(scope, 'I', 1)} AS v FROM {outer}) AS s WHERE s.v > 1", "I"),
        )
        return *self.pick(forms), "rowsort"

    def compounds(self):
        kinds, halves = self.pick(("I", "I", "T", "IT", "R")), []
        for table, scope in (self.source(), self.source()):
            halves.append(f"SELECT {self.outputs(scope, 0, kinds)[0]} FROM {table}{self.where(scope)}")
        return f" {self.pick(('UNION', 'UNION ALL', 'INTERSECT', 'EXCEPT'))} ".join(halves), kinds, "rowsort"

    # Statements

    def insert(self, table):
        columns = self.random.sample(self.tables[table], self.pick((3, 5, 5)))
        values = ", ".join(self.literal(kind, 0.12) for _, kind in columns)
        return f"INSERT INTO {table}({', '.join(name for name, _ in columns)}) VALUES ({values})"

    def change(self, table):
        scope = self.tables[table]
        # Copying and adding keep values small and exact, however many changes there are.
        settings = ", ".join(
            f"{name} = {self.column(scope, kind)} + {self.literal(kind)}"
            if kind != "T"
            else f"{name} = {self.literal(kind, 0.1)}"
            for name, kind in self.random.sample(scope, self.pick((1, 2)))
        )
        update = f"UPDATE {table} SET {settings}{self.where(scope, 1)}"
        delete = f"DELETE FROM {table} WHERE {self.column(scope, 'I')} = {self.literal('I')}"
        return self.pick((update, update, delete, self.insert(table)))

    def constrained_change(self):
        """For the table `keyed`. It may well fail."""

        def row():
            return f"{self.random.randint(1, 30)}, {self.literal('T', 0.4)}, {self.literal('I', 0.2)}"

        good = (
            f"INSERT INTO keyed VALUES ({row()}, {self.literal('R')})",
            f"INSERT INTO keyed(id, code, amount) VALUES ({row()})",
            f"INSERT INTO keyed(id, code, amount) VALUES ({row()}), ({row()})",
            f"UPDATE keyed SET code = {self.literal('T', 0.3)} WHERE id % 5 = {self.random.randrange(5)}",
        )
        bad = (
            f"INSERT INTO keyed VALUES ({row()})",
            "UPDATE keyed SET missing = 1",
            "DELETE FROM missing",
            "DELETE keyed WHERE",
            "CREATE TABLE keyed(id INTEGER)",
        )
        return self.pick(bad if self.random.random() < 0.15 else good)
