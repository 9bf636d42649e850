import sys

import pytest

from shoal.core.verdict import Sample

SUITE = {
    "tests/test_a.py": "def test_one(): pass\ndef test_two(): pass\n",
    "run.sh": "pytest -k one && pytest -k two\n",
    "whole-path.sh": f"'{sys.executable}' -m pytest -k one && '{sys.executable}' -m pytest -k two\n",
    "own.ini": "[pytest]\naddopts = --junitxml=own.xml\n",
    "Makefile": "PYTHONPATH ?= tests\nexport PYTHONPATH\ntest:\n\tpython -c 'import test_a'\n\tpython -m pytest\n",
}
BOTH = {"tests.test_a::test_one", "tests.test_a::test_two"}
slow = pytest.mark.toolchain


@pytest.mark.parametrize(
    "command",
    [
        "pytest --junitxml=out.xml && grep -q test_one out.xml",
        "sh run.sh",
        *(
            pytest.param(command, marks=slow)
            for command in (
                "pytest -x -vv -ra --tb=short -W error --strict-markers --strict-config",
                "python -m pytest -qq -s -p no:cacheprovider --import-mode=importlib --durations=3",
                "pytest --lf --ff --maxfail=2 --doctest-modules",
                "pytest -n 2",
                "pytest --version && pytest --collect-only && pytest",
                "pytest -c own.ini && grep -q test_one own.xml",
                "python -I -m pytest --junit-xml out.xml && grep -q test_one out.xml",
                "pytest --junitxml={junit}",
                "PYTEST_ADDOPTS=-q PYTHONPATH=. pytest",
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -X dev -W error -m pytest",
                "sh whole-path.sh",
                "make test",
            )
        ),
    ],
)
def test_everyday_commands(checks, command):
    assert checks.passes(SUITE, command).passing == BOTH


SUBTESTS = """import unittest, pytest
def test_fixture(subtests):
    for n in range(3):
        with subtests.test(n=n):
            if n == 1: pytest.skip("not here")
class T(unittest.TestCase):
    def test_some(self):
        for n in range(3):
            with self.subTest(n=n):
                if n: self.skipTest("not here")
    def test_all(self):
        with self.subTest(): self.skipTest("not here")
    def test_then_the_whole(self):
        with self.subTest(): pass
        self.skipTest("not here")
    def test_fails(self):
        for n in range(3):
            with self.subTest(n=n):
                if n == 1: self.skipTest("not here")
                assert n != 2, "two"
"""


@pytest.mark.parametrize("command", ["pytest -q", pytest.param("pytest -n 2 -v", marks=slow)])
def test_a_skipped_subtest_does_not_skip_its_test(checks, command):
    results = checks.run({"test_a.py": SUBTESTS}, command).results
    assert results.passing == {"test_a::test_fixture", "test_a.T::test_some"}
    assert results.failing.keys() == {"test_a.T::test_fails"}
    assert results.skipped == {
        "test_a::test_fixture[skipped subtest 1]",
        "test_a.T::test_some[skipped subtest 1]",
        "test_a.T::test_some[skipped subtest 2]",
        "test_a.T::test_all",
        "test_a.T::test_then_the_whole",
    }


NESTED = """import os, subprocess, sys
AT_IMPORT = dict(os.environ)
def test_outer(tmp_path):
    assert not any("shoal-r" in AT_IMPORT.get(name, "") for name in ("PATH", "PYTEST_ADDOPTS"))
    (tmp_path / "test_broken.py").write_text("import nothing")
    (tmp_path / "test_good.py").write_text("def test_1(): pass\\ndef test_2(): pass")
    def inner(*arguments):
        command = [sys.executable, "-m", "pytest", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert inner().returncode == 2
    printed = inner("test_good.py").stdout
    assert "2 passed" in printed and "xml" not in printed
"""


@pytest.mark.parametrize("sample", [None, pytest.param(Sample("seed", 0.0001), marks=slow)])
def test_a_pytest_that_a_test_starts_is_left_alone(checks, sample):
    trial = checks.run({"test_a.py": NESTED}, "pytest", sample=sample)
    assert (trial.results.passing, trial.results.failing) == ({"test_a::test_outer"}, {}), trial.log


def test_a_plain_check_has_nothing_added(checks):
    command = 'test -z "$PYTEST_ADDOPTS$PYTHONPATH" && [[ $PATH != *shoal-runners* ]] && python -m unittest'
    trial = checks.run({"test_a.py": "import unittest\n"}, command + "; test $? != 1", plain=True)
    assert (trial.code, trial.results) == (0, None)


def test_the_projects_own_sitecustomize_still_runs(checks):
    files = {"site/sitecustomize.py": "MARK = 1\n", "test_a.py": "def test_a(): from sitecustomize import MARK\n"}
    assert checks.passes(files, "PYTHONPATH=site pytest").passing == {"test_a::test_a"}
