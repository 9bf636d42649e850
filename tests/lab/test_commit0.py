"""Commit0-style tasks, made by the real command and run in a study with scripted agents."""

import json
import os
import py_compile
import shlex
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from shoal.config.loading.layers import trusted_layer
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.sandbox.factory import open_sandbox
from tests.lab.studying import compared, write_study
from tests.support.project import FINISH, Project, bash, steps, together, write

# The Makefile downloads them.
SAMPLES = Path(sys.prefix, "samples")
SECRET = "only_the_original_says_this"
LIBRARY = f'''\
def mean(pairs):
    """The weighted mean."""
    {SECRET} = sum(weight * value for weight, value in pairs if weight > 0)
    return {SECRET} / sum(weight for weight, value in pairs if weight > 0)

ONE = mean([(1, 1)])
'''
TESTS = """\
import pytest, helper, importlib.metadata
from tally import mean
def test_mean(): assert mean([(1, 2), (3, 6)]) == helper.FIVE
def test_version(): assert importlib.metadata.version("tally") == "1.5"
def test_wrong(): assert mean([(1, 2)]) == 3
@pytest.mark.xfail
def test_marked(): mean([])
def test_unmarked(): pytest.xfail("as the code under test could")
@pytest.mark.skip
def test_skipped(): pass
"""


def make(project, source, *flags):
    done = project.command("tasks", "commit0", str(source), "--out", "tasks/one", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def rewards(project, script):
    """At the start and at the end of a study's one run, from its report."""
    with project.serving(arm=script) as server:
        # One reply writes a whole library.
        write_study(
            project, server, {"arm": {}}, {"models": {"arm": server.model_table("chat", "arm", max_output=32_000)}}
        )
        results = compared(project)
    return results["runs"][0]["curve"][0]["reward"], results["arms"][0]["reward"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("sdist", "needs", "tests", "stubbed"),
    [
        ("cachetools-5.5.2", "", 216, 0),
        ("voluptuous-0.15.2", "", 149, 0),
        ("Deprecated-1.2.14", "wrapt-*", 169, 5),
    ],
)
def test_a_real_library_scores_nothing_stubbed_and_all_restored(project, sdist, needs, tests, stubbed):
    path = SAMPLES / f"{sdist}.tar.gz"
    made = make(project, path, *(["--with", str(next(SAMPLES.glob(needs)))] if needs else []))
    # Deprecated has a few more tests, of its metadata, where pkg_resources is installed.
    assert made["tests"] >= tests
    assert made["tests"] - made["passing_stubbed"] == tests - stubbed
    with tarfile.open(path) as archive:
        modules = {m.name.partition("/")[2]: archive.extractfile(m).read() for m in archive if m.name.endswith(".py")}
    repo = project.root / "tasks/one/repo"
    restoring = [write(name, data.decode()) for name, data in modules.items() if (repo / name).read_bytes() != data]
    assert len(restoring) == made["files"]
    assert rewards(project, steps(together(restoring))) == (pytest.approx(made["passing_stubbed"] / made["tests"]), 1)


@pytest.mark.thorough
def test_no_sandbox_shows_what_is_hidden(project, tmp_path):
    shown = Project(tmp_path / "shown")
    shown.put(dict.fromkeys(("tally/a.py", "pip/_vendor/tally.py", "Tally-1.zip", "named/a.py", "other.py"), SECRET))
    seen = []
    script = steps(bash(f"grep -rls {SECRET} {shown.root}"), lambda turn: seen.append(turn.last) or FINISH)
    project.commit({"a": ""}).run(worker=script, read=[str(shown.root)], hide=["python:tally", f"{shown.root}/named"])
    assert [line for line in seen[0].splitlines() if "/" in line] == [f"{shown.root}/other.py"]


@pytest.mark.slow
def test_an_agent_that_searches_finds_no_original(project, tmp_path, monkeypatch):
    venv = Project(tmp_path / "venv").put({"pyvenv.cfg": "", "bin/tool": ""})
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{venv.root}/bin")
    source = Project(venv.root / "checkout")
    source.commit(
        dict.fromkeys(("src/tally/__init__.py", "build/lib/tally.py", "docs/listing.rst", "old/copy.py"), LIBRARY)
        | {"tests/test_tally.py": TESTS, "PKG-INFO": "Name: tally\nVersion: 1.5\n"}
    )
    py_compile.compile(source.root / "src/tally/__init__.py")
    wheel = tmp_path / "helper-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in {"METADATA": "Name: helper\nVersion: 1\n", "WHEEL": "Wheel-Version: 1.0\n"}.items():
            archive.writestr(f"helper-1.dist-info/{name}", text)
        for name, text in {"helper-1.dist-info/RECORD": "", "helper.py": "FIVE = 5", "tally.py": LIBRARY}.items():
            archive.writestr(name, text)

    made = make(project, source.root, "--with", str(wheel))
    counted = (project.root / "tasks/one/tests.txt").read_text().split()
    assert counted == [f"tests.test_tally::test_{name}" for name in ("marked", "mean", "version")]
    assert "failing on the original: 1 test" in "".join(made["notes"])

    # Installed only after the task was made.
    copies = ("tally/__init__.py", "pip/_vendor/tally.py", "__pycache__/tally.cpython-311.pyc", "Tally-1.5.tar.gz")
    venv.put({f"lib/{path}": LIBRARY for path in (*copies, "unrelated/tally.py")})
    venv.put({"lib/unrelated/__init__.py": "", "lib/pip/_vendor/__init__.py": ""})
    places = f"{shlex.quote(str(tmp_path))} . ~"
    search = f"grep -rls {SECRET} {places}; git cat-file --batch-all-objects --batch | grep -ac {SECRET}"
    seen = []
    script = steps(bash(search), lambda turn: seen.append(turn.last) or write("src/tally/__init__.py", LIBRARY))
    assert rewards(project, script) == (0, 1)
    # Another package's own module of that name is no copy, and shows that the search works.
    assert [line for line in seen[0].splitlines() if "/" in line] == [f"{venv.root}/lib/unrelated/tally.py"]
    assert "0" in seen[0].splitlines()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hide": "Python: a", "network": True}, "could download"),
        ({"hide": "python:a", "allow_hosts": ["index.example.com"]}, "could download"),
        ({"hide": "/a", "sandbox": "none"}, "cannot be enforced"),
        ({"hide": "tests"}, "in the repository"),
        ({"hide": "python:a/b"}, "neither a path"),
    ],
)
def test_what_cannot_be_hidden_is_refused(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        open_sandbox(Config(**trusted_layer(settings, tmp_path, "config", {})), tmp_path, (), (), os.environ)
