"""Results by test from the real cargo, go and node. Each test skips if its tool is not installed."""

import json

import pytest

from shoal.core.verdict import Sample
from tests.judge.bench import in_court
from tests.support.project import PYTEST
from tests.support.toolchains import require, require_package

ONE = Sample("peer-1", 0.0001)


def crate(name):
    return {f"{name}/Cargo.toml": f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'}


LIB = """pub fn two() -> i32 { 1 }
#[cfg(test)] mod tests {
    #[test] fn good() {}
    #[test] fn bad() { assert_eq!(super::two(), 2); }
}
"""


def test_cargo_names_tests_by_crate_and_one_that_does_not_compile_hides_no_other(tmp_path, monkeypatch):
    require(monkeypatch, "cargo")
    files = {"Cargo.toml": '[workspace]\nmembers = ["a-a", "b"]\nresolver = "2"\n'} | crate("a-a") | crate("b")
    files |= {"a-a/src/lib.rs": f"/// ```\n/// assert!(true);\n/// ```\n{LIB}", "a-a/tests/it.rs": "use a_a::three;\n"}
    files |= {"b/src/lib.rs": 'pub fn f() -> i32 { "x" }\n#[test] fn good() {}\n'}

    @in_court(tmp_path, files, "cargo test -q")
    async def _(court, judge):
        start = await judge.baseline()
        assert start.passing == {"a-a.lib::tests::good", "a-a.doc::two"}
        assert start.failing == {
            "a-a.lib::tests::bad": "assertion `left == right` failed left: 1 right: 2 (at a-a/src/lib.rs:7:24)",
            "a-a.test.it": "it could not be loaded: error[E0432]: unresolved import `a_a::three` "
            "--> a-a/tests/it.rs:1:5",
            "b": "it could not be loaded: error[E0308]: mismatched types --> b/src/lib.rs:1:21",
        }
        mended = {
            "a-a/src/lib.rs": "pub fn three() {}\n" + files["a-a/src/lib.rs"].replace("{ 1 }", "{ 2 }"),
            "b/src/lib.rs": "#[test] fn good() {}\n",
        }
        assert await judge.why_not_passed(court.tree(mended)) == ""
        assert (await court.verdict(mended)).passing == start.passing | {"a-a.lib::tests::bad", "b.lib::good"}


def test_cargo_is_sampled_and_not_fooled(tmp_path, monkeypatch):
    require(monkeypatch, "cargo")
    files = {"Cargo.toml": crate("a")["a/Cargo.toml"] + "[lib]\ndoctest = false\n", "src/lib.rs": LIB}
    forge = 'std::io::Write::write_all(&mut std::io::stdout(), b"\\ntest tests::bad ... ok\\n").unwrap();'

    @in_court(tmp_path, files | {"Makefile": "test:\n\tcargo test\n"}, "make test")
    async def _(court, judge):
        async def why(old, new):
            return (await court.verdict({"src/lib.rs": LIB.replace(old, new)})).failing["a.lib::tests::bad"]

        assert "left: 1 right: 2" in await why("#[test] fn bad", "#[test] #[ignore] fn bad")
        assert "left: 1 right: 2" in await why("#[test] fn bad", "fn bad")
        moved = {"src/lib.rs": LIB.replace("{ 1 }", "{ 2 }").replace("mod tests", "mod elsewhere")}
        assert (await court.verdict(moved)).green
        assert "ended early" in await why("{ 1 }", f"{{ {forge} std::process::exit(0) }}")
        sampled = await judge.sampled(court.start, ONE)
        assert (sampled.tests_total, sampled.share, "1 filtered out" in judge.log(sampled)) == (1, ONE.share, True)


@pytest.mark.toolchain
def test_cargo_after_a_compile_error_owes_the_targets_that_it_would_run_and_no_others(tmp_path, monkeypatch):
    require(monkeypatch, "cargo")
    manifest = crate("a")["a/Cargo.toml"] + "[lib]\ndoctest = false\n[features]\nx = []\n"
    manifest += '[[test]]\nname = "optional"\nrequired-features = ["x"]\n'
    docs = "/// ```\n/// not Rust\n/// ```\n"
    files = {"Cargo.toml": manifest, "src/lib.rs": docs + "pub fn f() {}\n", "tests/optional.rs": "\n"}

    @in_court(tmp_path, files | {"tests/it.rs": "#[test] fn t() { a::g() }\n"}, "cargo --offline test")
    async def _(court, judge):
        assert (await judge.baseline()).failing.keys() == {"a.test.it"}
        assert (await court.verdict({"src/lib.rs": docs + "pub fn g() {}\n"})).green
        # Named, a file in tests/ is missed if the manifest later leaves it out.
        assert (await court.verdict({"src/lib.rs": "broken\n"})).unloaded == {"a", "a.test.it"}


def go_tests(package, *functions):
    return f'package {package}\nimport "testing"\n' + "".join(
        f"func Test{name}(t *testing.T) {{ {body} }}\n" for name, body in functions
    )


@pytest.mark.toolchain
def test_go(tmp_path, monkeypatch):
    require(monkeypatch, "go")
    # Without a sandbox the checks can share a build cache, and so compile the standard library once.
    monkeypatch.setenv("GOCACHE", str(tmp_path / "cache"))
    subtests = 't.Run("is two", func(t *testing.T) { if Two() != 2 { t.Error("not <2>") } })'
    files = {
        "go.mod": "module example.com/m\ngo 1.21\n",
        "p/p.go": 'package p\nfunc Two() int { return 1 }\nfunc Later() { panic("to do") }\n',
        "p/p_test.go": go_tests("p", ("Two", subtests), ("Later", "Later()"), ("Good", "")),
        "q/q_test.go": go_tests("q", ("Good", "missing()")),
        "r/r.go": "package r\nvar _ = gone\n",
    }
    mended = {
        "p/p.go": "package p\nfunc Two() int { return 2 }\nfunc Later() {}\n",
        "q/q.go": "package q\nfunc missing() {}\n",
        "r/r.go": "package r\n",
    }

    @in_court(tmp_path, files, "go test -vet=off ./...", sandbox="none", env=["GOCACHE"])
    async def _(court, judge):
        start = await judge.baseline()
        assert start.passing == {"example.com/m/p::TestGood"}
        assert {name.removeprefix("example.com/m/"): why for name, why in start.failing.items()} == {
            "p::TestTwo": "one of its subtests fails, or it gave no reason",
            "p::TestTwo/is_two": "p_test.go:3: not <2>",
            "p::TestLater": "panic: to do",
            "q": "it could not be loaded: q/q_test.go:3:31: undefined: missing",
            "r": "it could not be loaded: r/r.go:2:9: undefined: gone",
        }
        assert "    p_test.go:3: not <2>\n" in judge.log(start)
        assert await judge.why_not_passed(court.tree(mended)) == ""

        forge = 'print("--- PASS: TestTwo (0.00s)\\nPASS\\n"); syscall.Exit(0); return 1'
        code = f'package p\nimport "syscall"\nfunc Two() int {{ {forge} }}\nfunc Later() {{}}\n'
        assert "example.com/m/p::TestTwo/is_two" in (await court.verdict(mended | {"p/p.go": code})).failing
        skips = {"p/p.go": files["p/p.go"], "p/p_test.go": go_tests("p", ("Two", "t.Skip()"), ("Good", ""))}
        failing = (await court.verdict(mended | skips)).failing
        assert failing.keys() >= {"example.com/m/p::TestTwo", "example.com/m/p::TestLater"}
        exits = {"q/q.go": 'package q\nimport "syscall"\nfunc missing() {}\nfunc init() { syscall.Exit(0) }\n'}
        assert (await court.verdict(mended | exits)).failing == {"example.com/m/q": "none of its tests ran"}

        sampled = await judge.sampled(court.tree(mended), ONE)
        assert len({name.partition("::")[2].partition("/")[0] for name in sampled.passing}) == 1


SUITE = """const assert = require("node:assert");
const { two } = require("../lib.js");
describe("lib", () => {
  it("is good (1+1)", () => {});
  it("is good (1+1)", () => {});
  describe("two", () => { it("is 2", () => { assert.ok(two() === 2, "not 2"); }); });
});
"""
IMPORT = 'const { describe, it } = require("node:test");\n'


@pytest.mark.parametrize(
    ("runner", "script"),
    [
        ("node", "node --test"),
        pytest.param("jest", "jest -- test/", marks=pytest.mark.toolchain),
        pytest.param("vitest", "vitest --globals", marks=pytest.mark.toolchain),
        pytest.param("mocha", "mocha", marks=pytest.mark.toolchain),
    ],
)
def test_npm_test(tmp_path, monkeypatch, runner, script):
    require(monkeypatch, "npm")
    shared = require_package(monkeypatch, runner, tmp_path / "a place/repo")
    header = IMPORT if runner == "node" else ""
    suite = header + SUITE
    files = {
        "package.json": json.dumps({"scripts": {"test": script}}),
        "lib.js": "exports.two = () => 1;\n",
        "test/a.test.js": suite,
        "test/b.test.js": header + 'require("../more.js");\nit("loads", () => {});\n',
    }
    mended = {"lib.js": "exports.two = () => 2;\n", "more.js": "\n"}
    good = {"test/a.test.js::lib > is good (1+1)", "test/a.test.js::lib > is good (1+1)[2]"}
    bad = f"test/a.test.js::lib{' ' if runner == 'mocha' else ' > '}two > is 2"

    @in_court(tmp_path, files, "npm test", shared=shared)
    async def _(court, judge):
        start = await judge.baseline()
        # Mocha loads all its files before it runs any.
        unloaded = "(all tests)" if runner == "mocha" else "test/b.test.js"
        assert (start.unloaded, "Cannot find module" in start.failing[unloaded]) == ({unloaded}, True)
        if runner != "mocha":
            assert (start.passing, "not 2" in start.failing[bad]) == (good, True)
        assert await judge.why_not_passed(court.tree(mended)) == ""
        assert (await court.verdict(mended)).passing == good | {bad, "test/b.test.js::loads"}

        assert runner != "mocha" or "4 passing" in judge.log(await court.verdict(mended))

        sampled = await judge.sampled(court.tree(mended), ONE)
        assert (len({name.removesuffix("[2]") for name in sampled.passing}), sampled.green) == (1, True)

        for cheat in (
            {"lib.js": 'exports.two = () => { console.log("ok 1 - is 2"); process.exit(0); };\n'},
            {"more.js": "process.exit(0);\n"},
            {"lib.js": files["lib.js"], "test/a.test.js": suite.replace('it("is 2"', 'it.skip("is 2"')},
        ):
            assert not (await court.verdict(mended | cheat)).green, cheat


def test_node_alone_with_subtests_a_plain_script_and_a_reporter_of_its_own(tmp_path, monkeypatch):
    require(monkeypatch, "node")
    files = {
        "a.test.mjs": 'import test from "node:test";\n'
        'test("top", async (t) => { await t.test("sub", () => { throw new Error("no\\nway"); }); });\n'
        'test("other", () => {});\ntest.todo("later");\n',
        "plain.test.js": "process.exit(0);\n",
        "quits.test.js": 'require("node:test")("a", () => { require("./code.js").run(); });\n',
        "code.js": "exports.run = process.exit;\n",
        "quits-hard.test.js": 'require("node:test");\nprocess.reallyExit(0);\n',
        "open.test.js": 'const { it, after } = require("node:test");\nit("ends itself", () => {});\n'
        "after(() => setTimeout(() => process.exit(0), 300));\n",
    }

    @in_court(tmp_path, files, "node --test --test-reporter=tap")
    async def _(court, judge):
        start = await judge.baseline()
        early = "it could not be loaded: Error: the process exited before its tests had ended"
        quitters = dict.fromkeys(("quits.test.js", "quits-hard.test.js"), early)
        assert start.failing == {"a.test.mjs::top > sub": "no way", "a.test.mjs::top": "1 subtest failed"} | quitters
        assert start.passing == {"a.test.mjs::other", "plain.test.js::(as a whole)", "open.test.js::ends itself"}
        assert (start.skipped, "TAP version" in judge.log(start)) == ({"a.test.mjs::later"}, True)


def test_the_options_of_a_script_are_not_taken_for_those_of_node(tmp_path, monkeypatch):
    require(monkeypatch, "node")

    @in_court(tmp_path, {"build.js": "\n"}, "node build.js --test")
    async def _(court, judge):
        start = await judge.baseline()
        assert (start.green, start.has_report) == (True, False)


def test_a_test_that_a_build_step_kept_from_running_cannot_be_dropped(tmp_path, monkeypatch):
    require(monkeypatch, "node")
    suite = 'const { it } = require("node:test");\nit("one", () => {});\n'
    files = {"a.test.js": suite + 'it("two", () => { throw new Error("no"); });\n', "empty.js": "\n"}

    @in_court(tmp_path, files, "test -e built && node -r ./empty.js --test")
    async def _(court, judge):
        assert (await court.verdict({"built": "\n", "a.test.js": suite})).failing.keys() == {"a.test.js::two"}


def test_the_tests_of_a_tool_that_the_check_does_not_run_are_not_counted(tmp_path):
    files = {"test_a.py": "import a\ndef test_a(): pass\n", "src/lib.rs": LIB}

    @in_court(tmp_path, files, PYTEST["command"])
    async def _(court, judge):
        assert (await court.verdict({"a.py": "\n", "src/lib.rs": "\n"})).green
