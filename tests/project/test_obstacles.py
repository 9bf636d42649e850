"""Telling a check that cannot run from one that is red. The texts are as real tools print them."""

import socket

import pytest

from shoal.core.config import Config
from shoal.core.verdict import Verdict
from shoal.project.files import ProjectFiles
from shoal.project.obstacles import find_obstacle

FILES = {
    "requirements.txt": "PyYAML\nrequests",
    "package.json": '{"devDependencies": {"@scope/lib": "1", "eslint": "1"}}',
    "pnpm-lock.yaml": "",
    "src/mytool.py": "",
}


@pytest.fixture
def obstacle(project):
    files = ProjectFiles(project.put(FILES).root, "")

    def find(error="", output="", **settings):
        tests = {"has_report": True, "passing": frozenset({"a"}), "failing": {"b": error}} if error else {}
        config = Config(check={"command": "pnpm test"}, **settings)
        return str(find_obstacle(config, Verdict(green=False, output=output, **tests), files) or "")

    return find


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
        ("it could not be loaded: ModuleNotFoundError: No module named 'yaml'", "the package yaml"),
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
        "error[E0425]: cannot find function `add` in this scope",
    ],
)
def test_a_red_suite_is_a_job(obstacle, text):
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
