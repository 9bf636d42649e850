"""The starting commit's tests against real toolchains."""

import json

import pytest

from tests.judge.bench import in_court
from tests.support.project import PYTEST
from tests.support.toolchains import require

CARGO = {"Cargo.toml": '[package]\nname = "p"\nversion = "0.1.0"\nedition = "2021"\n'}
RUST = """/// ```
/// assert_eq!(p::one(), 1);
/// ```
pub fn one() -> i32 { 1 }

pub fn two() -> i32 { 2 }

#[cfg(test)]
mod tests {
    #[test]
    fn is_two() { assert_eq!(super::two(), 2); }
}
"""
GO = {
    "go.mod": "module m\n\ngo 1.21\n",
    "m.go": "package m\n\nfunc One() int { return 1 }\n",
    "m_test.go": 'package m\n\nimport "testing"\n\nfunc TestOne(t *testing.T) {\n'
    "\tif One() != 1 {\n\t\tt.Fail()\n\t}\n}\n",
}
NODE = {
    "package.json": json.dumps({"scripts": {"test": "node --test"}}),
    "lib.js": "exports.one = 1;\n",
    "lib.test.js": 'require("node:test")("one", () => {\n'
    '  require("node:assert").equal(require("./lib").one, 1);\n});\n',
}


@pytest.mark.toolchain
def test_rust_tests_inside_the_code_still_speak(tmp_path, monkeypatch):
    require(monkeypatch, "cargo")

    @in_court(tmp_path, CARGO | {"src/lib.rs": RUST}, "cargo test --offline")
    async def _(court, judge):
        emptied = RUST.replace("{ 2 }", "{ 3 }").replace("assert_eq!(super::two(), 2);", "")
        assert list((await court.verdict({"src/lib.rs": emptied})).changed) == ["p.lib::tests::is_two"]
        renamed = await court.verdict({"src/lib.rs": RUST.replace("one", "uno")})
        assert renamed.green and [test.partition("::")[0] for test in renamed.changed] == ["p.doc"]
        extended = court.tree({"src/lib.rs": RUST.replace("2); }", "2); assert!(super::one() < 2); }")})
        assert await judge.why_not_passed(extended) == "" and not judge.changed_tests(extended)


@pytest.mark.toolchain
def test_a_go_function_that_is_renamed_changes_its_test(tmp_path, monkeypatch):
    require(monkeypatch, "go")

    @in_court(tmp_path, GO, "go test ./...")
    async def _(court, judge):
        tree = court.tree({path: GO[path].replace("One()", "Uno()") for path in ("m.go", "m_test.go")})
        assert await judge.why_not_passed(tree) == ""
        ((change, _),) = judge.changed_tests(tree)
        assert change.test == "m::TestOne" and "+\tif Uno() != 1 {" in change.diff


def test_a_subtest_that_the_code_makes_skip_has_not_passed(tmp_path):
    test = "import lib, pytest\ndef test_a(subtests):\n    with subtests.test():\n        lib.ON or pytest.skip()\n"
    test += "    with subtests.test():\n        pass\n"

    @in_court(tmp_path, {"lib.py": "ON = 1\n", "test_a.py": test}, PYTEST["command"])
    async def _(court, judge):
        assert list((await court.verdict({"lib.py": "ON = 0\n"})).failing) == ["test_a::test_a[skipped subtest 1]"]


def test_a_test_script_that_runs_nothing_is_a_changed_checker_or_worse(tmp_path, monkeypatch):
    require(monkeypatch, "npm")

    @in_court(tmp_path, NODE, "npm test")
    async def _(court, judge):
        broken = {"lib.js": "exports.one = 2;\n"}
        assert not (await court.verdict(broken | {"package.json": '{"scripts": {"test": "true"}}'})).green
        skipped = await court.verdict(
            broken | {"lib.test.js": NODE["lib.test.js"].replace('")("one"', '").skip("one"')}
        )
        assert not skipped.green or "lib.test.js::one" in skipped.changed
