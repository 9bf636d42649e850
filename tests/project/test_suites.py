"""Finding the project's own test command."""

import json
import os

import pytest

from shoal.config.schema.run import Config
from shoal.project.completion import complete_config
from shoal.project.files import ProjectFiles
from shoal.project.suites import find_test_commands
from shoal.sandbox.mounts.project_tools import project_tools
from tests.support.sandboxes import program

FUNCTION = {"tests/test_a.py": "def test_a(): pass"}
CLASS = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass"
VENV = {".gitignore": ".venv", ".venv/pyvenv.cfg": ""}
WITH_PYTEST = VENV | {".venv/lib/python3.11/site-packages/_pytest/a.py": ""}
TOX = {".gitignore": ".tox\n.venv", **{f".tox/{name}/.tox-info.json": "{}" for name in ("py312", "lint", ".pkg")}}
FLAT = {"calc/__init__.py": "", "tests/test_a.py": "from calc import add\ndef test_a(): pass"}
JAVA = {"src/test/java/ATest.java": ""}
RUST = {"Cargo.toml": "", "src/lib.rs": "#[test]\nfn a() {}"}


def package(test=None, **more):
    return json.dumps({"scripts": {"test": test} if test else {}} | more)


MEMBERS = {"package.json": package(workspaces=["*"]), "a/package.json": package("jest")}


@pytest.mark.parametrize(
    ("files", "tools", "command"),
    [
        (FUNCTION, "pytest", "pytest -q"),
        (FUNCTION | {"uv.lock": ""}, "uv pytest", "uv run pytest -q"),
        (FUNCTION | {"uv.lock": ""}, "pytest", "pytest -q"),
        (FUNCTION | {"poetry.lock": ""}, "poetry", "poetry run pytest -q"),
        (FLAT, "python pytest", "python -m pytest -q"),
        (FLAT | {"uv.lock": ""}, "uv", "uv run python -m pytest -q"),
        (FLAT, "pytest", "pytest -q -o pythonpath=."),
        (FLAT | {"conftest.py": ""}, "python pytest", "pytest -q"),
        (FUNCTION | TOX, "tox pytest", "tox -e py312"),
        (FUNCTION | WITH_PYTEST | TOX, "tox", "pytest -q"),
        ({"tests/test_a.py": CLASS}, "pytest", "pytest -q"),
        ({"tests/test_a.py": CLASS}, "", "python3 -m unittest discover -s tests"),
        ({"tests/test_a.py": CLASS, "tests/__init__.py": ""} | VENV, "python pytest", "python -m unittest"),
        ({"a_test.py": CLASS}, "", "python3 -m unittest discover -p '*_test.py'"),
        ({"tests.py": CLASS}, "pytest", "pytest -q tests.py"),
        ({"test.py": CLASS}, "pytest", "pytest -q test.py"),
        ({"test.py": CLASS}, "", "python3 -m unittest"),
        ({"test.py": CLASS, "tox.ini": "deps = pytest"} | VENV, "python pytest", "python -m unittest"),
        ({"test.py": "print(1)"}, "pytest", None),
        ({"manage.py": "import django", "app/tests.py": CLASS}, "python pytest", "python manage.py test"),
        ({"pyproject.toml": "", "a.py": "", "examples/test_a.py": ""}, "pytest", None),
        ({"package.json": package("jest")}, "", "npm test"),
        ({"package.json": package("jest"), "yarn.lock": ""}, "", "yarn test"),
        ({"package.json": package("jest", packageManager="pnpm@9"), "yarn.lock": ""}, "", "pnpm test"),
        ({"package.json": package("vitest --coverage && npm run lint")}, "", "CI=true npm test"),
        ({"package.json": package("vitest run -c vitest.config.ts")}, "", "npm test"),
        ({"package.json": package("npm test -ws"), "a/package.json": package("vitest")}, "", "CI=true npm test"),
        (
            {"pnpm-workspace.yaml": "", "a/package.json": package("vitest")},
            "",
            "CI=true pnpm --recursive --no-bail test",
        ),
        ({"package.json": package("react-scripts test")}, "", "CI=true npm test"),
        ({"package.json": package(scripts={"test": "jest --watch", "test:ci": "jest"})}, "", "npm run test:ci"),
        ({"package.json": package('echo "Error: no test specified" && exit 1')}, "", None),
        ({"package.json": "[1"}, "", None),
        ({"package.json": '{"scripts": [], "packageManager": 1}'}, "", None),
        (MEMBERS, "", "npm test --workspaces --if-present"),
        (MEMBERS | {"pnpm-workspace.yaml": ""}, "", "pnpm --recursive --no-bail test"),
        (MEMBERS | {"yarn.lock": "__metadata:"}, "", "yarn workspaces foreach --all run test"),
        (RUST | {"Makefile": "test:"}, "", "cargo test"),
        (RUST | {"Cargo.toml": "[workspace]"}, "", "cargo test --workspace"),
        (RUST | {"src/lib.rs": ""}, "", None),
        (RUST | FUNCTION | {"tests/test_b.py": ""}, "pytest", "pytest -q"),
        ({"go.mod": "", "a_test.go": ""}, "", "go test ./..."),
        ({"go.mod": "", "a.go": ""}, "", None),
        (JAVA | {"pom.xml": ""}, "", "mvn --batch-mode test"),
        (JAVA | {"build.gradle.kts": "", "gradlew": ""}, "", "sh gradlew test --continue"),
        ({"Makefile": "test := 1\n.PHONY: test\nall check: a"}, "", "make check"),
        ({"CMakeLists.txt": "project(a)"}, "", None),
    ],
)
def test_the_command_for(project, tmp_path, files, tools, command):
    for tool in tools.split():
        program(tmp_path / "bin" / tool, "exit 1")
    found = find_test_commands(ProjectFiles(project.commit(files).root, ""), {"PATH": str(tmp_path / "bin")})
    assert next(iter(found), None) == command


def test_a_member_of_a_monorepo_has_its_own_tests_and_the_roots_tool(project):
    project.commit(MEMBERS | FUNCTION | {"pnpm-lock.yaml": ""})
    assert find_test_commands(ProjectFiles(project.root, "a"), {}) == ["pnpm test"]


def completed(project, **settings):
    return complete_config(Config(**settings), project.root, "", os.environ)


def test_tests_that_stay_out_of_the_run_are_not_its_check(project):
    assert completed(project.put(FUNCTION)).config.check.command == "pytest -q"
    (project.root / "tests/test_a.py").unlink()
    project.commit({"a.py": ""}).put(FUNCTION)
    assert completed(project).config.check.command is None
    assert "No test command was found" in completed(project).notes[0]
    assert completed(project, include=["tests"]).config.check.command == "pytest -q"


def test_the_check_is_that_of_the_starting_commit(project):
    project.commit({"package.json": package()}).put({"package.json": package("jest")})
    assert completed(project).config.check.command is None
    assert completed(project).notes[1].endswith("npm test. To use it, add --include package.json.")
    assert completed(project, include=["package.json"]).config.check.command == "npm test"
    project.commit({}).put({"package.json": package()})
    assert completed(project).config.check.command == "npm test"
    assert complete_config(Config(), project.root, "", os.environ, "HEAD~").config.check.command is None


def test_a_wrapper_and_its_mode_are_those_of_the_commit(project):
    project.commit(JAVA | {"pom.xml": ""}).put({"mvnw": ""})
    assert completed(project).config.check.command == "mvn --batch-mode test"
    (project.commit({}).root / "mvnw").chmod(0o755)
    assert completed(project).config.check.command == "sh mvnw --batch-mode test"
    assert completed(project.commit({})).config.check.command == "./mvnw --batch-mode test"


def test_the_users_python_path_counts_within_the_checkout(tmp_path):
    tools = project_tools(Config(), tmp_path, "app", [], {"PYTHONPATH": f"src:{tmp_path}/lib:/elsewhere"})
    assert list(map(str, tools.sources)) == ["app/src", "lib"]


def test_the_tests_of_a_second_language_are_named(project):
    assert "leaves out: pytest -q" in completed(project.commit(RUST | FUNCTION)).notes[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"check": {"command": "true"}},
        {"check": {"command": ""}},
        {"check": {"score": "echo 1"}},
        {"cases": {"folder": "cases"}},
        {"held_out": {"path": "/held"}},
        {"reference": {"program": "/bin/cat"}},
    ],
)
def test_no_check_is_added_to_what_the_user_gave(project, settings):
    done = completed(project.commit(FUNCTION), **settings)
    assert (done.config, done.notes) == (Config(**settings), ())
