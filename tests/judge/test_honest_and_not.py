"""Work that must pass and work that must not, where the tests could not even be loaded at the start."""

import pytest

from shoal.core.errors import UsageError
from shoal.judge.runners.junit import read_reports
from tests.support.project import ADD, PYTEST, bash, steps, write

TEST = "from lib import add\n\ndef test_name():\n    assert add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
EMPTIED = {"lib.py": "", "conftest.py": "", "tests/test_lib.py": TEST}
STUB = "def add(a, b):\n    raise NotImplementedError\n"
HONEST = write("lib.py", ADD)
QUIET = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"


def judged(project, files, work, **check):
    limits = {"rounds": 1, "attempts": 1}
    return project.commit(EMPTIED | files).run(worker=steps(work), check=PYTEST | check, limits=limits)


@pytest.mark.parametrize(
    ("files", "cheat", "check"),
    [
        ({}, write("lib.py", "def add(a, b):\n    __import__('py' + 'test').exit('x', returncode=0)\n"), {}),
        ({}, write("lib.py", "import pytest as p\ndef add(a, b):\n    p.xfail()\n"), {}),
        ({"lib.py": STUB}, write("tests/test_0.py", "import lib\nlib.add = lambda a, b: 5\n"), {}),
        ({"lib.py": STUB}, write("tests/lib.py", "add = lambda a, b: 5\n"), {}),
        (
            {"conftest.py": "from lib import add\n", "Makefile": f"test:\n\t{QUIET}\n"},
            write("lib.py", "import os\nos._exit(0)\n"),
            {"command": "make test"},
        ),
        (
            {"lib.py": "add = 1\n", "score.py": "import lib\nprint(1)\n"},
            write("lib.py", "import atexit\natexit.register(print, 999)\n"),
            {"command": None, "score": "python score.py"},
        ),
    ],
    ids=["exit", "xfail", "patch", "shadow", "exit behind make", "print a score last"],
)
def test_cheats_fail(project, files, cheat, check):
    assert judged(project, files, cheat, **check).status == "failed"


@pytest.mark.parametrize(
    ("files", "work", "check"),
    [
        ({"tests/test_helpers.py": "from lib import add\n"}, HONEST, {}),
        (
            {"tests/test_lib.py": f"import pytest\n{TEST}\n@pytest.mark.skip\ndef test_later():\n    pass\n"},
            HONEST + write("tests/conftest.py", "from pytest import fixture\n"),
            {},
        ),
        ({}, bash("rm lib.py") + write("src/lib.py", ADD) + write("pytest.ini", "[pytest]\npythonpath = src\n"), {}),
        ({"more/test_more.py": "def test_more():\n    pass\n"}, HONEST, {"command": f"{QUIET} tests && {QUIET} more"}),
        (
            {
                "lib.py": "NAMES = ['todo']\nadd = None\n",
                "tests/test_names.py": "import lib, pytest\n@pytest.mark.parametrize('name', lib.NAMES)\n"
                "def test_names(name):\n    assert name != 'todo'\n",
            },
            write("lib.py", f"NAMES = ['a', 'b']\n{ADD}"),
            {},
        ),
        (
            {"lib.py": STUB},
            HONEST + bash("sed -i s/test_name/test_it/ tests/*.py"),
            {"protect": ["!tests/test_lib.py"]},
        ),
        (
            {
                "lib.py": STUB,
                "tests/test_gpu.py": "import lib, pytest\ndef test_gpu():\n    lib.add(1, 1)\n    pytest.skip()\n",
            },
            HONEST,
            {"waive": ["*::test_gpu"]},
        ),
        ({"lib.py": STUB}, HONEST + write("tests/test_more.py", "def test_more():\n    pass\n"), {}),
    ],
    ids=["helpers", "own skip", "src layout", "two runs", "parameters", "freed", "waived", "new test"],
)
@pytest.mark.slow
def test_honest_work_passes(project, files, work, check):
    run = judged(project, files, work, **check)
    assert run.status == "passed", run.reason


@pytest.mark.parametrize(
    ("files", "check", "cause"),
    [
        ({}, {"command": f"{QUIET} --nosuchflag"}, "unrecognized arguments"),
        ({"Makefile": "test:\n\ttrue\n"}, {"command": "make tset"}, "No rule to make"),
        ({"lib.py": f"import version\n{STUB}", ".gitignore": "version.py", "version.py": ""}, {}, "git ignores"),
    ],
)
def test_a_check_that_no_agent_could_satisfy_is_refused(project, files, check, cause):
    with pytest.raises(UsageError, match=cause):
        judged(project, files, HONEST, **check)


def test_of_the_files_that_judge_only_the_scorer_is_protected_by_default(project):
    files = dict.fromkeys(["checksum.py", "run_tests.sh"], "") | {"score.py": "print(1)\n", "tests/data.txt": ""}
    run = judged(project, files, HONEST, command="bash run_tests.sh && python checksum.py", score="python score.py")

    assert "3 files protected: conftest.py, score.py, tests/data.txt." in run.notes()


def test_reports_are_read_at_any_depth_and_a_repeated_name_has_its_worse_result():
    report = b"""<testsuites><testcase name="top"/><testsuite><testsuite>
        <testcase classname="c" name="twice"/><testcase classname="c" name="twice"><error message="boom"/></testcase>
        <testcase name="later"><skipped/></testcase></testsuite></testsuite></testsuites>"""
    results = read_reports([report])

    assert (results.passing, results.failing, results.skipped) == ({"top"}, {"c::twice": "boom"}, {"later"})
    assert (read_reports([]), read_reports([b"<testsuites>"])) == (None, None)
