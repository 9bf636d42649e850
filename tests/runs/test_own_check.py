"""Runs with no check given, and starts that must not spend."""

import json
import re
import shlex
import socket

import pytest

from shoal.core.errors import UsageError
from tests.support.project import ADD, NEG, STUBS, steps, write

FIX = steps(write("add.py", ADD) + write("neg.py", NEG))
SKIPPING = """import os, pytest
@pytest.mark.skipif(not os.path.exists("data/x"), reason="no data")
def test_data(): pass
@pytest.mark.skipif("APP_MODE" not in os.environ, reason="no mode")
def test_mode(): os.environ.get("APP_OTHER")
"""


def refusal(project, **settings):
    with pytest.raises(UsageError) as raised:
        project.run(check={}, **settings)
    assert project.runs() == []
    return raised.value


def settings_in(text):
    pairs = (shlex.split(word)[0].partition("=") for word in re.findall(r"--set ('[^']*')", text))
    return {key: json.loads(value) for key, _, value in pairs}


@pytest.mark.slow
def test_the_projects_tests_are_the_check_and_stay_so(project):
    with project.commit(STUBS).serving(worker=FIX) as server:
        config = ("--config", project.config_file(server, check={}))
        first = project.command("run", "--json", *config)
        assert json.loads(first.stdout)["status"] == "passed"
        assert "test command: pytest -q" in first.stderr
        project.git("rm", "-rq", "tests")
        project.git("commit", "-qm", "No tests")
        project.command("continue", "More.", "--set", "limits.rounds=1")
    assert len(project.runs()) == 2
    assert project.outcome().report["tests"]["total"] == 3


def test_an_unchecked_run_stays_unchecked(project):
    with project.commit(STUBS).serving(worker=FIX) as server:
        config = ("--config", project.config_file(server, check={}))
        assert "contradict" in project.command("run", "--no-check", "--check", "true", *config).stderr
        assert json.loads(project.command("run", "--no-check", "--json", *config).stdout)["status"] == "finished"
        assert json.loads(project.command("resume", "--json").stdout)["status"] == "finished"


def test_doctor_runs_the_check_and_leaves_nothing(project):
    assert "1 of 3 tests pass. A run would start from that" in project.commit(STUBS).command("doctor").stdout
    missing = project.command("doctor", "--check", "no-such-runner")
    assert re.search(r"FAIL +trial +The check command cannot be run", missing.stdout)
    assert (project.runs(), project.git("status", "--porcelain", "--ignored")) == ([], "")


@pytest.mark.thorough
def test_skips_for_want_of_a_file_and_a_variable_name_just_those(project, monkeypatch):
    project.commit(STUBS | {".gitignore": "data/\n.env\n", "tests/test_more.py": SKIPPING})
    project.put({"data/x": "x", ".env": "KEY=1"})
    monkeypatch.setenv("APP_MODE", "1")
    monkeypatch.setenv("APP_OTHER", "1")
    error = refusal(project)
    giving, without = map(settings_in, error.hint.split("or go without"))
    assert "skips 2 tests" in error.message
    assert giving == {"share": ["data"], "env": ["APP_MODE"]}
    assert project.run(worker=FIX, check={}, **giving).report["tests"]["passed"] == 5
    assert project.run(worker=FIX, check={}, **without).report["tests"]["passed"] == 3


def test_a_skip_for_want_of_an_ignored_file_stops_the_run(project):
    project.commit({".gitignore": "data/\n", "tests/test_more.py": SKIPPING + "def test_a(): pass"})
    assert "(data). Without them it skips 1 test." in refusal(project.put({"data/x": "x"})).message


@pytest.mark.thorough
def test_a_skip_for_want_of_the_users_server_stops_the_run(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        test = f"""import socket, unittest
class A(unittest.TestCase):
    def test_plain(self): pass
    def test_db(self):
        try: socket.create_connection(("127.0.0.1", {server.getsockname()[1]}))
        except OSError as error: self.skipTest(f"no database: {{error}}")
"""
        project.commit({"test_db.py": test})
        for command in ("pytest -q", "python -m unittest"):
            with pytest.raises(UsageError, match=r"needs a service(.|\n)*\[services\]"):
                project.run(check={"command": command})


@pytest.mark.thorough
def test_a_needed_secret_comes_with_a_warning(project):
    project.commit({".gitignore": ".env\n"}).put({".env": "KEY=1"})
    with pytest.raises(UsageError, match=r"\.env looks like a secret"):
        project.run(check={"command": "grep -qs KEY .env"})


def test_a_missing_program_stops_the_run_unless_it_is_the_job(project):
    project.commit(STUBS | {"tests/test_run.py": "import subprocess\ndef test_a(): subprocess.run(['frobnicate'])"})
    assert "needs the program frobnicate" in refusal(project).message
    assert project.run(worker=FIX, check={"may_be_missing": True}, limits={"rounds": 1}).report["tests"]["passed"] == 3


def test_a_failed_run_gives_the_end_of_the_output_as_its_reason(project):
    run = project.commit({"a": ""}).run(worker=steps(), check={"command": "seq 40; echo the cause; exit 1"})

    assert run.status == "failed" and "\n40\nthe cause" in run.report["reason"]
