"""Scripts against engines, right and wrong."""

import sqlite3
from hashlib import md5
from pathlib import Path
from random import Random

import pytest

from shoal.core.errors import UsageError
from shoal.core.verdict import Sample
from shoal.judge.cases.sqllogic_script import read_script
from shoal.judge.cases.sqllogic_values import render
from tests.cases.sql_engines import AGREEABLE, judged, sqlite_but, suite_of

CORPUS = Path(__file__).parents[3] / "shared/data/sqllogictest"
DIGEST = md5(b"10\n9\n").hexdigest()
SCRIPT = f"""\
hash-threshold 8

statement ok
CREATE TABLE t(n INTEGER UNIQUE, s TEXT)

statement ok
INSERT INTO t VALUES (9, ''), -- the newline ends this comment
# A comment in the middle.
  (10, 'é' || char(9))

statement error
INSERT INTO t VALUES (9, 'again')

query IT nosort
SELECT n, s FROM t ORDER BY n
----
9
(empty)
10
@@@

query IT rowsort
SELECT n, s FROM t ORDER BY n
----
10
@@@
9
(empty)

query RI valuesort
SELECT 0.0625, NULL UNION ALL SELECT 2, 1.9
----
0.063
1
2.000
NULL

onlyif SQLite # a remark
query I rowsort both
SELECT n FROM t
----
2 values hashing to {DIGEST}

query I rowsort both
SELECT n + 0 FROM t

query I
SELECT n FROM t WHERE 0

skipif sqlite
query I
SELECT nonsense

onlyif mysql
halt

skipif mysql
halt

not a record
"""
NAMES = [f"a.test::{name}" for name in ("statements", 14, 22, 30, 39, 44, 47)]
COUNTING = "".join(f"query I\nSELECT {number}\n----\n{number}\n\n" for number in (1, 2, 3))


def test_sqlite_passes_every_feature(tmp_path):
    results, log = judged(tmp_path, {"a.test": SCRIPT, "notes.md": "no script"})

    assert (results.passing, results.failing, log) == (set(NAMES), {}, "")


def test_an_engine_that_agrees_to_everything_passes_only_an_empty_result(tmp_path):
    results, _ = judged(tmp_path, {"a.test": SCRIPT}, program=AGREEABLE)

    assert results.passing == {"a.test::47"}
    assert results.failing["a.test::statements"] == (
        "a statement that must fail succeeded; line 11: INSERT INTO t VALUES (9, 'again')"
    )
    assert results.failing["a.test::44"] == (
        "wrong number of rows: 0, expected 2, after the statement at line 11 went wrong; SQL: SELECT n + 0 FROM t"
    )


def test_a_reason_shows_what_differed_and_the_sql(tmp_path):
    changes = {"SELECT n FROM t": "SELECT -n FROM t", "SELECT n + 0 FROM t": "SELECT n, n FROM t"}
    hook = f"sql = {changes}.get(sql, sql).replace('BY n', 'BY -n').replace('WHERE 0', 'WHERE x')"
    results, _ = judged(tmp_path, {"a.test": SCRIPT}, sqlite_but(hook))

    assert results.failing == {
        "a.test::14": "wrong value: '10', expected '9' (row 1, column 1); SQL: SELECT n, s FROM t ORDER BY n",
        "a.test::39": "wrong hash of 2 values, which start -10 -9; SQL: SELECT n FROM t",
        "a.test::44": "wrong number of columns: 2, expected 1; SQL: SELECT n + 0 FROM t",
        "a.test::47": "the engine reports an error: no such column: x; SQL: SELECT n FROM t WHERE 0",
    }


@pytest.mark.parametrize(
    ("mishap", "ending"),
    [
        ("sys.exit('out of luck')", "exited with 1: out of luck"),
        ("__import__('time').sleep(999)", "gave no answer for 2 s"),
        ("print('debugging')", "printed a line that is no answer: 'debugging'"),
    ],
)
def test_a_mishap_fails_the_rest_of_its_script_and_no_other(tmp_path, mishap, ending):
    scripts = {"a.test": COUNTING, "b.slt": COUNTING.replace("2", "4")}
    engine = sqlite_but(f"if '2' in sql: {mishap}")
    results, _ = judged(tmp_path, scripts, engine, timeout=2 if "sleep" in mishap else 60)

    assert results.passing == {"a.test::1", "b.slt::1", "b.slt::6", "b.slt::11"}
    assert results.failing == {
        "a.test::6": f"the engine {ending} (at line 6); SQL: SELECT 2",
        "a.test::11": f"the engine {ending} (at line 6); SQL: SELECT 3",
    }


def test_endless_output_is_cut_off_and_a_last_answer_needs_no_newline(tmp_path):
    assert judged(tmp_path / "a", {"a.test": COUNTING}, program="yes '[[2]]'")[0].passing == {"a.test::6"}
    assert len(judged(tmp_path / "b", {"a.test": COUNTING}, program=r"printf '[[1]]\r\n[[2]]'")[0].passing) == 2


def test_a_garbled_answer_fails_alone_and_is_no_refusal(tmp_path):
    script = f"{COUNTING}statement error\nSELECT x"
    results, _ = judged(tmp_path, {"a.test": script}, program="printf '%s\\n' '[[true]]' '[[2]]' '[[3]]' '{}'")

    assert results.passing == {"a.test::6", "a.test::11"}
    assert results.failing["a.test::1"].endswith("strings and null: [[true]]; SQL: SELECT 1")


def test_one_endless_line_meets_the_limit(tmp_path):
    results, _ = judged(tmp_path, {"a.test": COUNTING}, program="echo '[[1]]'; yes | tr '\\n' y", timeout=60)

    assert results.passing == {"a.test::1"}
    assert results.failing["a.test::11"].startswith("the engine printed more than its limit of 32 MB (at line 6)")


def test_a_failed_build_fails_every_case(tmp_path):
    results, _ = judged(tmp_path, {"a.test": SCRIPT}, build="echo no compiler; false")

    assert results.failing == dict.fromkeys(NAMES, "the build fails: no compiler")


def test_a_sample_runs_its_queries_and_the_statements_before_them_and_shows_only_sql(tmp_path):
    script = "".join(f"statement ok\nCREATE TABLE t{n}(a)\n\nquery I\nSELECT {n}\n----\n{n}\n\n" for n in range(3))
    names = suite_of({"a.test": script}).names
    sample = next(each for seed in range(99) if (each := Sample(str(seed), 0.01)).of(names) == ["a.test::12"])
    results, log = judged(tmp_path, {"a.test": script}, sqlite_but("sys.stderr.write(line)"), sample)

    assert (results.passing, results.failing) == ({"a.test::12"}, {})
    assert log.splitlines()[1:] == ['"CREATE TABLE t0(a)"', '"CREATE TABLE t1(a)"', '"SELECT 1"']


def test_values_are_converted_as_sqlite_does():
    random, database = Random(1), sqlite3.connect(":memory:")
    values = [0, -7, -0.0, -0.0001, 1e20, 2.5e-7, 100.0, "", "abc", " 12abc", "-3.75x", "1e3", ".5", "+007"]
    values += [random.randint(-(10**6), 10**6) / random.choice((1, 3, 7, 16, 64)) for _ in range(500)]
    for value in values:
        query = "SELECT CAST(CAST(?1 AS INTEGER) AS TEXT), printf('%.3f', CAST(?1 AS REAL)), printf('%!.15g', ?1)"
        whole, real, text = database.execute(query, [value]).fetchone()
        assert (render(value, "I"), render(value, "R")) == (whole, real), value
        assert render(value, "T") == (text if isinstance(value, float) else str(value) or "(empty)")
    database.close()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SCRIPT.replace("\n", "\r\n"),
        SCRIPT.replace("\n\n", "\n \t\n").replace("----", "---- ").replace("0.063", " 0.063 "),
        SCRIPT.replace("query IT nosort", "QUERY  it\tNoSort ").replace("statement ok", "Statement OK"),
    ],
    ids=["windows", "spaces", "letter case"],
)
def test_a_script_reads_the_same_however_it_was_saved(saved):
    assert read_script("a.test", saved.encode()) == read_script("a.test", SCRIPT.encode())


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("\nloop i 1 3", "Line 2 of the script a.test starts no record"),
        ("query X\nSELECT 1", "query of an unknown form"),
        ("query I sorted\nSELECT 1", "query of an unknown form"),
        ("statement error\nSELECT x\n----\nno such column", "Messages are not compared"),
        ("statement ok\n\nSELECT 1", "with no SQL"),
        ("statement ok\nSELECT 1\nquery I\nSELECT 1", "Line 3 .* inside another"),
        ("query II\nSELECT 1, 2\n----\n1 2", "one value on each line"),
        ("query II\nSELECT 1, 2\n----\n1 2\n1 2", "one value on each line"),
        ("query T\nSELECT 'é'\n----\né", "Write @"),
        ("onlyif mysql\n\nquery I\nSELECT 1", "condition with no record"),
        ("query I nosort x\nSELECT 1\n----\n1\n\nquery I nosort x\nSELECT 2\n----\n2", "label of line 1"),
        (COUNTING.encode("utf-16"), "not UTF-8"),
        ("# nothing", "There is no case"),
    ],
)
def test_a_bad_script_is_refused_with_its_cause(script, complaint):
    with pytest.raises(UsageError, match=complaint):
        suite_of({"a.test": script})


@pytest.mark.skipif(not CORPUS.is_dir(), reason="files of SQLite's sqllogictest corpus are not beside the checkout")
def test_the_real_corpus(tmp_path):
    scripts = {path.name: path.read_bytes() for path in CORPUS.glob("*.test")}
    right, _ = judged(tmp_path / "right", scripts)
    wrong, _ = judged(tmp_path / "wrong", scripts, sqlite_but("sql = sql.replace('+', '-').replace('NOT IN', 'IN')"))
    idle, _ = judged(tmp_path / "idle", scripts, program=AGREEABLE)

    assert right.failing == {
        "slt_lang_aggfunc.test::480": "the engine reports an error: integer overflow; SQL: SELECT sum(x) FROM t1"
    }
    assert [len(results.passing) for results in (right, wrong, idle)] == [1266, 366, 31]


def test_a_folder_of_cases_that_is_not_in_the_commit_is_named(project):
    project.commit({".gitignore": "cases/\n", "cases/a.test": "query I\nSELECT 1\n----\n1\n"})
    with pytest.raises(UsageError, match="The starting commit has no file in cases"):
        project.run(cases={"folder": "cases", "program": "./engine"})
