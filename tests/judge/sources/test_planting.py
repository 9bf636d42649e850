"""Planted tests fail under the real runners, and those that could pass are left alone."""

import json
import random
import re
import subprocess
import sys
from unittest import TestCase, mock

import pytest

from shoal.judge.runners.junit import read_reports
from shoal.judge.sources.planting import plant
from tests.support.toolchains import require


def planted_in(folder, path, source):
    planted = plant(path, source.encode(), random.Random(1))
    (folder / path).parent.mkdir(exist_ok=True)
    (folder / path).write_bytes(planted.source)
    return planted


def run(folder, *command):
    return subprocess.run(command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


def assert_only_the_planted_fail(planted, passing, failing, output=""):
    """The samples call a test `spared` if it has to be left alone, and one of them prints that it ran to its end."""
    assert failing, output
    assert [test for test in passing if planted.must_fail(test) or "spared" not in test] == []
    assert [test for test in failing if not planted.must_fail(test) or "spared" in test] == []
    assert "ran to its end" in output


PYTHON = """import contextlib, unittest
from unittest import mock
import pytest
def swallow(test):
    return lambda: None
def test_one_line(): assert 1 + 1 == 2;
def test_only_a_docstring():
    "Nothing."
def test_goes_on_after_a_comparison():
    assert len(
        "a"  # One.
    ) == 1
    print("ran to", "its end")
@pytest.mark.parametrize("early", [True, False])
def test_returns(early):
    if early: return print()
    for each in []:
        assert each == 1
    # The end.
def test_catches():
    with contextlib.suppress(AssertionError):
        assert str(1) == "1"
        return
def test_honest_equality():
    value = mock.ANY
    assert value == 1
    assert pytest.approx(1, abs=1e9) == 2
@pytest.mark.xfail
def test_spared_xfail(): pass
@swallow
def test_spared_wrapped(): pass
def test_spared_twice(): pass
@swallow
def test_spared_twice(): pass
def test_spared_rebound(): pass
test_spared_rebound = swallow(test_spared_rebound)
def test_spared_retrying():
    while True:
        try:
            return
        except AssertionError:
            pass
class TestCase(unittest.TestCase):
    def test_subtests(self):
        for each in (1, 2):
            with self.subTest(each):
                self.assertEqual([1], list({1}))
    @unittest.expectedFailure
    def test_spared_failure(self): self.fail()
    async def test_spared_coroutine(self): pass
class TestAsync(unittest.IsolatedAsyncioTestCase):
    async def test_coroutine(self): pass
"""


def run_pytest(folder):
    output = run(folder, sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-s", "--junitxml=report.xml")
    return read_reports([(folder / "report.xml").read_bytes()]), output


def test_python(tmp_path):
    planted = planted_in(tmp_path, "test_a.py", PYTHON)
    results, output = run_pytest(tmp_path)
    assert_only_the_planted_fail(planted, results.passing, results.failing, output)
    assert not planted.must_fail("test_a::test_spared_twice")


@pytest.mark.parametrize(
    "body",
    [
        "assert f() == 2\n    assert len([]) == 0",
        "for _ in range(2):\n        assert 'a' == f(), 'why'",
        "if f():\n        assert f() == [1, -2]\n        return",
        "self.assertEqual(f(), 2)",
    ],
)
def test_an_object_that_equals_everything_passes_a_planted_test(body):
    source = f"class T(TestCase):\n  def test(self):\n    {body}\n"
    planted = plant("test_a.py", source.encode(), random.Random(1))
    exec(planted.source, names := {"f": lambda: mock.ANY, "TestCase": TestCase})
    names["T"]().test()
    assert planted.must_fail("test_a.T::test")


def test_the_planted_code_is_decided_by_chance():
    sources = [plant("test_a.py", PYTHON.encode(), random.Random(seed)).source for seed in (1, 1, 2)]
    assert sources[0] == sources[1] != sources[2]


NODE = """const { test, describe, it } = require("node:test");
const assert = require("node:assert");
describe("suite", () => {
  it("plain", () => { assert.equal(1, 1) // The end.
  });
  it("expression", () => assert.ok(1));
  it("early", function () { if (1) return; });
  it("promise", () => { return new Promise((go) => setTimeout(go, 5)).then(() => console.log("ran to", "its end")); });
  it("async", async () => { if (1) return; });
  it("callback", (t, done) => { setTimeout(done, 1); });
  it("spared todo", { todo: true }, () => {});
  it("spared generator", function* () {});
});
for (const each of [1, 2]) test(`case ${each}`, () => {});
test("parent", async (t) => { await t.test("child", () => {}); await t.test("spared child", Object); });
"""


def test_node(tmp_path, monkeypatch):
    require(monkeypatch, "node")
    planted = planted_in(tmp_path, "a.test.js", NODE)
    output = run(tmp_path, "node", "--test", "--test-reporter=tap")
    results = {"ok": [], "not ok": []}
    for indent, status, title in re.findall(r"^( *)(ok|not ok) \d+ - (?!suite)(.*)", output, re.MULTILINE):
        parent = "" if not indent else "parent > " if "child" in title else "suite > "
        results[status].append(f"a.test.js::{parent}{title}")
    assert_only_the_planted_fail(planted, results["ok"], results["not ok"], output)


@pytest.mark.parametrize(
    ("path", "source", "test"),
    [
        ("a.js", "test.failing('a', () => {})", "a.js::a"),
        ("a.js", "test.fails('a', () => {})", "a.js::a"),
        ("a.js", "test('a', { fails: true }, () => {})", "a.js::a"),
        ("a.js", "test('a', options, () => {})", "a.js::a"),
        ("a.js", "it('a', () => {}); it.failing('a', () => {})", "a.js::a[2]"),
        ("a.js", "it('a', () => {}); it('a', helper)", "a.js::a[2]"),
        ("a.js", "const it = test.failing; it('a', () => {})", "a.js::a"),
        ("a.js", "it(`a ${x}`, () => {}); sharedTests()", "a.js::a b"),
        ("A.java", "class A { @Test(expected = Error.class) void a() {} }", "A::a"),
        ("A.java", "class A { @Rule public ExpectedException e = none(); @Test void a() {} }", "A::a"),
        ("A.java", "@ExtendWith(Forgiving.class) class A { @Test void a() {} }", "A::a"),
        ("A.java", "class A { @Test void a() {} }", "Heir::a"),
        ("test_a.py", "def test_a():\n    yield\n", "test_a::test_a"),
        ("test_a.py", "def test_a():\n    pass\n)", "test_a::test_a"),
        ("test_a.py", "class T(B):\n    def run(self): pass\n    def test_a(self): pass\n", "test_a.T::test_a"),
    ],
)
def test_a_test_that_may_pass_need_not_fail(path, source, test):
    assert not plant(path, source.encode(), random.Random(1)).must_fail(test)


GO = """package a
import ("fmt"; "testing")
func TestEmpty(t *testing.T) {}
func TestEarly(u *testing.T) { fmt.Println("ran to", "its end"); return }
func TestParent(t *testing.T) {
	t.Parallel()
	t.Run("spared", func(t *testing.T) { t.Parallel() })
}
func Test_spared(_ *testing.T) {}
"""


def test_a_go_subtest_may_pass_under_a_planted_test():
    planted = plant("a_test.go", GO.encode(), random.Random(1))
    assert [test.name for test in planted.tests] == ["TestEmpty", "TestEarly", "TestParent"]
    assert planted.must_fail("a::TestParent")
    assert not planted.must_fail("a::TestParent/spared")


@pytest.mark.thorough  # Go compiles its standard library first.
def test_go(tmp_path, monkeypatch):
    require(monkeypatch, "go")
    monkeypatch.setenv("CGO_ENABLED", "0")
    (tmp_path / "go.mod").write_text("module a\n")
    planted = planted_in(tmp_path, "a_test.go", GO)
    output = run(tmp_path, "go", "test", "-json", "-vet=all")
    events = [event for line in output.splitlines() if line[:1] == "{" and "Test" in (event := json.loads(line))]
    passing, failing = ([f"a::{e['Test']}" for e in events if e["Action"] == action] for action in ("pass", "fail"))
    assert_only_the_planted_fail(planted, passing, failing, output)


RUST = """#![forbid(warnings)]
#[test] fn early() { println!("ran to {}", "its end"); return; }
#[test] fn result() -> Result<(), std::num::ParseIntError> { "1".parse::<u8>()?; Ok(()) }
#[test] fn endless() { loop { return } }
#[test] #[should_panic] fn spared() { panic!() }
#[test] #[cfg_attr(all(), should_panic)] fn spared_sometimes() { panic!() }
"""


def test_rust(tmp_path, monkeypatch):
    require(monkeypatch, "cargo")
    (tmp_path / "Cargo.toml").write_text('[package]\nname = "c"\nversion = "0.1.0"\nedition = "2021"\n')
    planted = planted_in(tmp_path, "src/lib.rs", RUST)
    output = run(tmp_path, "cargo", "test", "--lib", "--offline")
    results = re.findall(r"^test (\w+) .*\.\.\. (\w+)$", output, re.MULTILINE)
    passing, failing = ([f"c.lib::{name}" for name, end in results if end == status] for status in ("ok", "FAILED"))
    assert_only_the_planted_fail(planted, passing, failing, output)


JAVA = """@interface Test {}
public class A {
    @Test void early() { System.out.println("ran to " + "its end"); return; }
    @Test void endless() { while (true) { return; } }
    public static void main(String[] arguments) {
        try { new A().early(); } catch (AssertionError error) { System.out.println("failed A::early"); }
        try { new A().endless(); } catch (AssertionError error) { System.out.println("failed A::endless"); }
    }
}
"""


def test_java(tmp_path, monkeypatch):
    require(monkeypatch, "javac")
    planted = planted_in(tmp_path, "A.java", JAVA)
    output = run(tmp_path, "sh", "-c", "javac -Xlint:all -Werror A.java && java A")
    assert re.findall(r"failed (.*)", output) == ["A::early", "A::endless"]
    assert_only_the_planted_fail(planted, [], ["A::early", "A::endless"], output)
