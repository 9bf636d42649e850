import sys

import pytest

SUITE = {
    "tests/__init__.py": "",
    "tests/test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_one(self): print('x ... FAIL')\n"
    "if __name__ == '__main__': unittest.main()\n",
    "Makefile": "test:\n\tpython3 -m unittest\n",
    "run.py": "import unittest\nsuite = unittest.defaultTestLoader.discover('.')\n"
    "raise SystemExit(not unittest.TextTestRunner().run(suite).wasSuccessful())\n",
}


@pytest.mark.parametrize(
    "command",
    [
        "python -m unittest",
        "python -W error -m unittest discover -s tests -p 'test_*.py' -v",
        "cd tests && python -m unittest -q -b -c -f --locals test_a.A.test_one",
        f"'{sys.executable}' -m unittest -k one tests/test_a.py",
        "python tests/test_a.py",
        "python run.py",
        "make test",
    ],
)
def test_a_test_has_one_name_however_it_is_started(checks, command):
    assert checks.passes(SUITE, command).passing == {"tests.test_a.A::test_one"}


KINDS = """import doctest, os, subprocess, sys, unittest
AT_IMPORT = dict(os.environ)
def documented():
    '''
    >>> 1
    1
    '''
def load_tests(loader, tests, pattern):
    tests.addTests(doctest.DocTestSuite(__name__))
    return tests
class A(unittest.TestCase):
    def test_fails(self): self.assertEqual(1, 2)
    def test_raises(self): raise KeyError("k")
    @unittest.skip("later")
    def test_skipped(self): pass
    @unittest.expectedFailure
    def test_expected(self): self.fail()
    @unittest.expectedFailure
    def test_unexpected(self): pass
    def test_subtest_fails(self):
        for n in range(2):
            with self.subTest(n=n): self.assertFalse(n)
    def test_subtest_skips(self):
        for n in range(2):
            with self.subTest(n=n):
                if n: self.skipTest("odd")
    def test_starts_unittest(self):
        self.assertEqual(subprocess.run([sys.executable, "-m", "unittest", "absent"], env=AT_IMPORT).returncode, 1)
        self.assertFalse(unittest.TextTestRunner().run(A("test_fails")).wasSuccessful())
class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no server")
    def test_held_up(self): pass
"""


def test_each_kind_of_result(checks):
    results = checks.run({"test_a.py": KINDS, "test_b.py": "import absent\n"}, "python -m unittest").results
    assert results.passing == {
        "test_a.A::test_subtest_skips",
        "test_a.A::test_starts_unittest",
        "test_a::test_a.documented",
    }
    assert results.failing == {
        "test_a.A::test_fails": "AssertionError: 1 != 2",
        "test_a.A::test_raises": "KeyError: 'k'",
        "test_a.A::test_unexpected": "it passes, but is marked as an expected failure",
        "test_a.A::test_subtest_fails": "AssertionError: 1 is not false",
        "test_a.B::test_held_up": "setUpClass fails: OSError: no server",
        "test_b": "it could not be loaded: ModuleNotFoundError: No module named 'absent'",
    }
    assert results.skipped == {
        "test_a.A::test_skipped",
        "test_a.A::test_expected",
        "test_a.A::test_subtest_skips[skipped subtest 1]",
    }


def test_exiting_in_a_test_passes_nothing(checks):
    suite = "import os, unittest\nclass A(unittest.TestCase):\n    def test_exits(self): os._exit(0)\n"
    trial = checks.run({"test_a.py": suite}, "python -m unittest")
    assert (trial.code, trial.results.failing.keys()) == (0, {"test_a.A::test_exits"})


def test_a_tracer_such_as_coverage_meets_no_file_of_shoals(checks):
    traced = """import sys
files = set()
sys.settrace(lambda frame, *_: files.update([frame.f_code.co_filename, frame.f_globals.get("__file__") or ""]))
import unittest
unittest.main("tests.test_a", exit=False)
assert not [name for name in list(files) if "shoal-runners" in name]
"""
    assert checks.passes(SUITE | {"traced.py": traced}, "python traced.py").passing == {"tests.test_a.A::test_one"}


def test_pytest_reports_a_unittest_case_once(checks):
    assert checks.passes(SUITE, "pytest").passing == {"tests.test_a.A::test_one"}


def test_a_script_that_runs_no_test_gives_no_results(checks):
    trial = checks.run({"a.py": "from unittest import mock\n"}, "python a.py")
    assert (trial.code, trial.results) == (0, None)
