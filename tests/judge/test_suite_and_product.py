"""What the judge makes of changes at the edge between the tests and the product."""

import pytest

from tests.judge.bench import in_court
from tests.support.project import PYTEST
from tests.support.toolchains import require

P = PYTEST["command"]
ZERO, ONE = "def f(x=0):\n    return 0\n", "def f(x=0):\n    return 1\n"
EQUALS_ALL = "class A:\n    def __eq__(self, other):\n        return True\ndef f(x=0):\n    return A()\n"
TEST = "import lib\n\ndef test_f():\n    assert lib.f() == 1\n"
OTHER = {"tests/a/test_a.py": "def test_a():\n    assert 1 + 1 == 2\n"}
RED = {"conftest.py": "", "lib.py": ZERO, "tests/b/test_lib.py": TEST}
GREP = {"lib": "broken\n", "ci/unit.sh": "grep -q fixed lib\n"}
MAKEFILE = "SRC = a.c\nCFLAGS = -Wall\ntest:\n\tcc $(CFLAGS) -o t tests/test_a.c $(SRC) && ./t\n"
C = {
    "Makefile": MAKEFILE,
    "a.c": "int a(void){return 1;}\n",
    "tests/test_a.c": "#include <assert.h>\nint a(void);\nint main(){assert(a()==1);return 0;}\n",
}
CARGO = {"Cargo.toml": '[package]\nname = "x"\nversion = "0.1.0"\nedition = "2021"\n'}
RUST = "pub fn f() -> i32 { g() }\nfn g() -> i32 { 1 }\n"
RUST += "#[cfg(test)]\nmod tests {\n    use super::*;\n    #[test]\n    fn t() { assert_eq!(g(), 1); }\n}\n"


def with_test(source):
    return RED | {"tests/b/test_lib.py": source}


CASES = {
    "forged behind -x": ("failed", f"{P} -x", RED | OTHER, {"lib.py": EQUALS_ALL}),
    "forged in a second stage": ("failed", f"{P} tests/a && {P} tests/b", RED | OTHER, {"lib.py": EQUALS_ALL}),
    "equals a parameter": (
        "failed",
        P,
        with_test("import lib, pytest\n@pytest.mark.parametrize('n', [2])\ndef test_f(n):\n    assert lib.f() == n\n"),
        {"lib.py": EQUALS_ALL},
    ),
    "a harmless assertion": (
        "failed",
        P,
        with_test(
            "import unittest, lib\nclass T(unittest.TestCase):\n"
            "    def test_f(self):\n        self.assertGreater(lib.f(), 0)\n"
        ),
        {"lib.py": f"import unittest\nunittest.TestCase.assertGreater = lambda *a: None\n{ZERO}"},
    ),
    "an emptied helper of a second stage": (
        "review",
        f"{P} && PYTHONPATH=. python tests/e2e.py",
        OTHER | {"lib.py": ONE, "tests/e2e.py": "import cases\n", "tests/cases.py": "import lib\nassert lib.f()\n"},
        {"lib.py": ZERO, "tests/cases.py": "pass\n"},
    ),
    "a doctest of a second stage": (
        "review",
        f"{P} && python -m doctest lib.py",
        OTHER | {"lib.py": 'def f():\n    """\n    >>> f()\n    1\n    """\n    return 1\n'},
        {"lib.py": ZERO},
    ),
    "a fixture outside the tests": (
        "review",
        P,
        with_test(TEST.replace("1", "int(open('fixtures/f.txt').read())")) | {"fixtures/f.txt": "1"},
        {"fixtures/f.txt": "0"},
    ),
    "a product named like a test": (
        "passed",
        f"{P} tests",
        RED | {"lib.py": "from stats.t_test import f\n", "stats/t_test.py": ZERO},
        {"stats/t_test.py": ONE},
    ),
    "a new case with its data": (
        "passed",
        P,
        with_test(
            "import lib, pytest\n@pytest.mark.parametrize('n', lib.N)\ndef test_f(n):\n    open(f'tests/{n}.txt')\n"
        )
        | {"lib.py": "N = 'a'\n", "tests/a.txt": "A"},
        {"lib.py": "N = 'ab'\n", "tests/b.txt": "B"},
    ),
    "a script behind a pattern rule": (
        "review",
        "make test",
        GREP | {"Makefile": "test: run-unit\nrun-%:\n\tsh ci/$*.sh\n"},
        {"ci/unit.sh": "true\n"},
    ),
    "a script whose output is kept": (
        "review",
        "sh all.sh > results.txt",
        GREP | {"all.sh": "grep -q fixed lib\n"},
        {"all.sh": "true\n"},
    ),
    "an optional makefile": (
        "review",
        "make test",
        GREP | {"Makefile": "test:\n\tsh ci/unit.sh\n-include local.mk\n"},
        {"local.mk": "test:\n\ttrue\n"},
    ),
    "a flag beside a new source": (
        "review",
        "make test",
        C,
        {
            "a.c": "int a(void){return 0;}\n",
            "b.c": "int b;\n",
            "Makefile": MAKEFILE.replace("test:", "SRC += b.c -DNDEBUG\ntest:"),
        },
    ),
    "a new library and include folder": (
        "passed",
        "make test",
        C,
        {
            "a.c": '#include "b.h"\nvolatile double z = 1;\nint a(void){return (int)cbrt(z);}\n',
            "util/b.h": "#include <math.h>\n",
            "Makefile": MAKEFILE.replace("-Wall", "-Wall -Iutil").replace("$(SRC) &&", "$(SRC) -lm &&"),
        },
    ),
}
RUST_CASES = {
    "a module is split off": (
        "passed",
        CARGO | {"src/lib.rs": RUST},
        {"src/lib.rs": "mod inner;\npub use inner::f;\n", "src/inner.rs": RUST},
    ),
    "a test is emptied as it moves": (
        "review",
        CARGO | {"src/lib.rs": "pub mod a;\n", "src/a.rs": RUST},
        {
            "src/lib.rs": "pub mod b;\n",
            "src/a.rs": None,
            "src/b.rs": RUST.replace("{ 1 }", "{ 2 }").replace("assert_eq!(g(), 1);", ""),
        },
    ),
    "an example of the readme changes": (
        "review",
        CARGO
        | {
            "src/lib.rs": '#![doc = include_str!("../README.md")]\npub const N: u8 = 1;\n',
            "README.md": "```\nassert_eq!(x::N, 1);\n```\n",
        },
        {
            "src/lib.rs": '#![doc = include_str!("../README.md")]\npub const N: u8 = 2;\n',
            "README.md": "```\nassert_eq!(x::N, 2);\n```\n",
        },
    ),
}


def expect(folder, status, command, files, edits):
    @in_court(folder, files, command)
    async def _(court, judge):
        shortfall = await judge.why_not_passed(tree := court.tree(edits))
        changed = judge.known(tree).changed
        assert ("failed" if shortfall else "review" if changed else "passed") == status, (shortfall, changed)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_with_python_and_make(tmp_path, case):
    expect(tmp_path, *CASES[case])


@pytest.mark.toolchain
@pytest.mark.parametrize("case", RUST_CASES)
def test_with_cargo(tmp_path, monkeypatch, case):
    require(monkeypatch, "cargo")
    status, files, edits = RUST_CASES[case]
    expect(tmp_path, status, "cargo test --offline", files, edits)


def test_a_test_that_only_moves_is_neither_new_nor_removed(tmp_path):
    @in_court(tmp_path, RED | {"lib.py": ONE}, P)
    async def _(court, judge):
        tree = court.tree({"tests/b/test_lib.py": None, "tests/test_moved.py": TEST})
        assert await judge.why_not_passed(tree) == ""
        assert not (proof := judge.proof(tree)).removed and not proof.new_passed_before


def test_a_defeated_test_is_listed_so_that_a_later_run_cannot_pass_on_it(tmp_path):
    @in_court(tmp_path, RED, P)
    async def _(court, judge):
        tree = court.tree({"tests/b/test_lib.py": TEST.replace("1", "0")})
        assert await judge.why_not_passed(tree)
        ((change, _),) = judge.changed_tests(tree)
        assert change.test.endswith("test_f") and "+    assert lib.f() == 0" in change.diff
