"""Telling a check that cannot run from one that is red. The texts are as real tools print them."""

import json
import socket

import pytest

from shoal.config.schema.run import Config
from shoal.core.verdict import Verdict
from shoal.judge.runners import go, junit, unittest
from shoal.project import servers
from shoal.project.dependencies.missing import how_to_install
from shoal.project.files import ProjectFiles
from shoal.project.obstacles import find_obstacle, lacks_runner
from tests.support.sandboxes import program

FILES = {
    "requirements.txt": "PyYAML\nPillow\nbeautifulsoup4\nscikit-learn\ndnspython\nmore-helpers\npyzipper-extra",
    "package.json": '{"devDependencies": {"@scope/lib": "1", "eslint": "1"}}',
    "pnpm-lock.yaml": "",
    "src/mytool.py": "import dns.resolver\nimport zipper",
    ".venv/lib/python3.11/site-packages/pyzipper_extra-1.dist-info/METADATA": "",
    "tests/test_b.py": "import helpers\nget.side_effect = OSError('Connection refused by localhost:5432')\n",
    "tests/test_db.py": "connect(('127.0.0.1', 7001))",
}


@pytest.fixture
def obstacle(project, tmp_path):
    files = ProjectFiles(project.put(FILES).root, "")

    def find(error="", output="", skip=None, **settings):
        tests = (
            {"has_report": True, "passing": frozenset({"a"}), "failing": {"tests.test_b::b": error}} if error else {}
        )
        verdict = Verdict(green=bool(skip), check_passed=bool(skip), output=output, skip_reasons=skip or {}, **tests)
        config = Config(check={"command": "pnpm test"}, **settings)
        return str(find_obstacle(config, verdict, files, {"PATH": str(tmp_path / "bin")}) or "")

    return find


@pytest.fixture
def listening(monkeypatch):
    ports = set()
    monkeypatch.setattr(servers, "ports_in_use", lambda: ports)
    return ports


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>", "allow_hosts"),
        ("Error: getaddrinfo EAI_AGAIN api.example.com", "network=true"),
        ("redis.exceptions.ConnectionError: Error 111 connecting to localhost:6379. Connection refused.", "[services]"),
        ('connection to server at "127.0.0.1", port 5432 failed: Connection refused', "PostgreSQL"),
        ("Error: connect ECONNREFUSED 127.0.0.1:27017", "MongoDB"),
        ("docker.errors.DockerException: Error while fetching server API version", "Docker"),
        ("Error: spawnSync ffmpeg ENOENT", "the program ffmpeg"),
        ('exec: "protoc": executable file not found in $PATH', "the program protoc"),
        ("sh: 1: eslint: not found", "`pnpm install`"),
        ("it could not be loaded: ModuleNotFoundError: No module named 'yaml'", "the package pyyaml"),
        ("ModuleNotFoundError: No module named 'bs4'", "the package beautifulsoup4"),
        ("ModuleNotFoundError: No module named 'PIL'", "the package pillow"),
        ("ModuleNotFoundError: No module named 'sklearn'", "the package scikit-learn"),
        ("ModuleNotFoundError: No module named 'dns'", "the package dnspython"),
        ("./test.sh: line 3: jq: command not found", "the program jq"),
        ("error: Failed to spawn: ruff", "the program ruff"),
        ("No cached version of junit:junit:4.13 available for offline mode.", "not downloaded"),
        ("Error: Cannot find module '@scope/lib'", "`pnpm install`"),
        ("Cannot access central (https://repo.maven.apache.org/maven2) in offline mode", "not downloaded"),
    ],
)
def test_what_no_edit_can_supply(obstacle, text, told):
    assert told in obstacle(error=text)
    assert told in obstacle(output=text)


@pytest.mark.parametrize(
    "text",
    [
        "AssertionError: assert 'ok' == 'Name or service not known'",
        "ModuleNotFoundError: No module named 'parser_to_write'",
        "Error: Cannot find module './add.js'",
        "Error: connect ECONNREFUSED 127.0.0.1:1",
        "FileNotFoundError: [Errno 2] No such file or directory: 'result'",
        "sh: 1: mytool: not found",
        "E   LookupError: not found",
        "Error: user: not found",
        "ConnectionError: Redis connection refused",
        "OSError: Connection refused by localhost:5432",
        "RuntimeError: cannot sync in offline mode",
        "KeyError: the reference could not be resolved",
        "ModuleNotFoundError: No module named 'helpers'",
        "ModuleNotFoundError: No module named 'zipper'",
        "error[E0425]: cannot find function `add` in this scope",
    ],
)
def test_a_red_suite_is_a_job(obstacle, listening, text):
    assert obstacle(error=text, output=text) == ""


def test_what_passing_tests_log_is_no_obstacle(obstacle):
    assert obstacle(error="NotImplementedError", output="retrying after ENOTFOUND") == ""


def test_a_program_that_the_goal_names_is_the_job(obstacle):
    assert obstacle(error="Error: spawn wc2 ENOENT", goal="Write wc2.") == ""


def test_a_port_on_which_the_user_has_a_server_is_a_service(obstacle):
    with socket.create_server(("127.0.0.1", 0)) as server:
        text = f"Error: connect ECONNREFUSED 127.0.0.1:{server.getsockname()[1]}"
        assert "[services]" in obstacle(error=text)
    assert obstacle(error=text) == ""


def test_a_service_with_no_port_counts_only_if_the_user_has_it(obstacle, listening):
    listening.add(6379)
    assert "Redis on port 6379" in obstacle(error="ConnectionError: Redis connection refused")


def test_a_program_that_is_on_the_path_is_not_missing(obstacle, tmp_path):
    program(tmp_path / "bin/ffmpeg", "exit 1")
    assert obstacle(error="Error: spawnSync ffmpeg ENOENT") == ""


@pytest.mark.parametrize(
    ("reason", "port"),
    [
        ("database not available: [Errno 111] Connection refused", 7001),
        ("no database", 7001),
        ("cannot connect to localhost:7002", 7002),
        ("Redis is not running", 6379),
        ("needs PostgreSQL", 5432),
    ],
)
def test_a_skip_for_want_of_a_server_that_the_user_has(obstacle, listening, reason, port):
    skip = {reason: "tests.test_db::test_db"}
    listening.add(22)
    assert obstacle(skip=skip) == ""
    listening.add(port)
    assert f"port {port}" in obstacle(skip=skip) and "[services]" in obstacle(skip=skip)
    assert obstacle(skip=skip, network=True) == ""
    assert obstacle(skip=skip, services={"db": {"command": "serve", "port": port}}) == ""


@pytest.mark.parametrize(
    "reason", ["slow", "numpy not available", "could not import 'redis': No module named 'redis'", "needs Redis >= 7"]
)
def test_other_skips_stop_nothing(obstacle, listening, reason):
    listening.update((6379, 7001))
    assert obstacle(skip={reason: "tests.test_db::test_db"}) == ""


def test_runners_give_their_reasons_for_skipping():
    report = b"""<testsuite><testcase classname="m" name="a"><skipped message="no db"/></testcase>
    <testcase name="n"><skipped message="collection skipped">('n.py', 2, 'Skipped: no queue')</skipped></testcase>
    <testcase name="x"><skipped type="pytest.xfail" message="refused"/></testcase></testsuite>"""
    assert junit.read_reports([report]).skip_reasons == {"no db": "m::a", "no queue": "n"}
    record = [{"run": "1", "tests": ["m::a"]}, {"run": "1", "events": [("Skip", "m::a", "no db")]}]
    assert unittest.read("\n".join(map(repr, record))).skip_reasons == {"no db": "m::a"}
    events = [{"Action": "output", "Output": "no db\n"}, {"Action": "skip"}]
    run = "\n".join(json.dumps(event | {"Package": "p", "Test": "TestA"}) for event in events)
    assert go.read(f"@shoal run\n{run}").skip_reasons == {"no db": "p::TestA"}


@pytest.mark.parametrize("name", ["pytest", "`pytest`"])
def test_a_runner_that_uv_cannot_start(name):
    assert lacks_runner(Verdict(green=False, exit_code=2, output=f"error: Failed to spawn: {name}\n  cause: No such"))


@pytest.mark.parametrize(
    ("tool", "table", "command"),
    [
        ("uv", "[dependency-groups]\ndev = ['pytest>=8']", "uv sync"),
        ("uv", "[dependency-groups]\nqa = [{include-group = 'a'}, 'pytest']", "uv sync --inexact --group qa"),
        ("uv", "[project.optional-dependencies]\nd = ['sphinx']\nt = ['pytest-cov']", "uv sync --inexact --extra t"),
        ("uv", "[project]", "uv add --dev pytest"),
        ("poetry", "[tool.poetry.group.qa.dependencies]\npytest = '*'", "poetry install --with qa"),
        ("poetry", "[project.optional-dependencies]\nt = ['pytest']", "poetry install --extras t"),
    ],
)
def test_the_remedy_installs_the_runner_from_where_it_is_declared(project, tool, table, command):
    files = ProjectFiles(project.put({f"{tool}.lock": "", "pyproject.toml": table}).root, "")
    assert how_to_install(f"{tool} run pytest -q", files) == f"`{command}`"
