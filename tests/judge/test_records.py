"""The readers, on output of cargo 1.95, go 1.26 and Jest that is cut down to what they read."""

import json

from shoal.judge.runners import cargo, go, node

ARTIFACT = {
    "reason": "compiler-artifact",
    "package_id": "path+file:///r/a#a-c@0.1.0",
    "target": {"kind": ["lib"], "name": "a_c"},
    "executable": "/r/target/debug/deps/a_c-58",
}
RUNNING = "     Running unittests src/lib.rs (target/debug/deps/a_c-58)\n"
LISTING = (
    f"\n@shoal list \n{json.dumps(ARTIFACT, separators=(',', ':'))}\n{RUNNING}"
    "t::er: test\nt::ig: test\nt::ok: test\n\n3 tests, 0 benchmarks\n   Doc-tests a_c\n"
    "src/lib.rs - f (line 10): test\nsrc/lib.rs - f (line 9): test\n\n2 tests, 0 benchmarks\n@shoal run\n"
)
OUTPUT = f"""{RUNNING}
running 3 tests
test t::er ... FAILED
test t::ig ... ignored, slow
test t::ok ... noise from a child process
test t::invented ... ok
ok

failures:

---- t::er stdout ----
Error: "no"


failures:
    t::er

test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.29s

   Doc-tests a_c

running 2 tests
test src/lib.rs - f (line 10) ... ignored
test src/lib.rs - f (line 9) ... ok

test result: ok. 1 passed; 0 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.44s
"""


def test_cargo_counts_only_listed_tests_whose_totals_add_up():
    results = cargo.read(LISTING + OUTPUT)
    assert results.passing == {"a-c.lib::t::ok", "a-c.doc::f"}
    assert (results.failing, results.skipped) == (
        {"a-c.lib::t::er": 'Error: "no"'},
        {"a-c.lib::t::ig", "a-c.doc::f[2]"},
    )
    assert cargo.filters(results.passing) == {"t::ok"}
    assert "do not add up" in cargo.read(LISTING + OUTPUT.replace("1 failed", "0 failed")).failing["a-c.lib::t::ok"]


def test_cargo_without_a_manifest_is_a_load_failure():
    results = cargo.read("\n@shoal list \nerror: could not find `Cargo.toml` in `/r`\n")
    assert results.failing == {"(all tests)": "it could not be loaded: error: could not find `Cargo.toml` in `/r`"}


def test_go_events():
    record = """@shoal run
{"ImportPath":"m/q [m/q.test]","Action":"build-output","Output":"# m/q [m/q.test]\\n"}
{"ImportPath":"m/q [m/q.test]","Action":"build-output","Output":"q/q_test.go:3:26: undefined: nope\\n"}
{"Action":"run","Package":"m/p","Test":"TestA/x_y"}
{"Action":"output","Package":"m/p","Test":"TestA/x_y","Output":"    p_test.go:3: got 1\\n"}
{"Action":"fail","Package":"m/p","Test":"TestA/x_y"}
{"Action":"pass","Package":"m/p","Test":"TestB"}
{"Action":"fail","Package":"m/p"}
{"Action":"fail","Package":"m/q","FailedBuild":"m/q [m/q.test]"}
{"Action":"skip","Package":"m/r"}
"""
    results = go.read(record)
    assert results.failing == {
        "m/p::TestA/x_y": "p_test.go:3: got 1",
        "m/q": "it could not be loaded: q/q_test.go:3:26: undefined: nope",
    }
    assert (results.passing, results.loaded, go.filters(results.failing)) == ({"m/p::TestB"}, {"m/r"}, {"TestA"})
    assert go.read("@shoal run\ngo: no go.mod\n\n@shoal exit 1\n").unloaded == {"(all tests)"}


def test_a_jest_report_and_a_runner_that_writes_none():
    case = {"ancestorTitles": ["a"], "title": "b?", "status": "failed"}
    case["failureMessages"] = ["Error: \x1b[2mexpected\x1b[22m\n\n2\n    at Object.toBe (/r/a.test.js:1:1)"]
    report = {"testResults": [{"name": "/r/a.test.js", "status": "failed", "assertionResults": [case]}]}
    results = node.read(f"\n@shoal 1\n{json.dumps(report)}\n@shoal errors\n", "/r")

    assert (results.failing, node.filters(results.failing)) == ({"a.test.js::a > b?": "Error: expected 2"}, {r"b\?"})
    assert node.read("\n@shoal 0\n\n@shoal errors\n", "/r").unloaded == {"(all tests)"}
