"""Projects that their owner has installed with real tools, run offline with no check given.

The owner's copy has the bug and the agent mends it, so a run passes only if the workspace's code is what was tested.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zipfile import ZipFile

import pytest

from shoal.core.errors import UsageError
from tests.support.project import bash, steps
from tests.support.sandboxes import put
from tests.support.toolchains import require, require_package
from tests.support.workspaces import allow_overlays

pytestmark = pytest.mark.toolchain

JARS = Path("/usr/share/maven-repo")
PYTHON = {
    ".gitignore": ".venv\n.tox\nbuild\n*.egg-info\n__pycache__\n",
    "src/calc/__init__.py": "def add(a, b):\n    return a - b\n",
    "tests/test_add.py": "import unittest, calc\nclass A(unittest.TestCase):\n"
    "    def test_add(self): self.assertEqual(calc.add(1, 2), 3)\n",
}
PYPROJECT = '[project]\nname = "calc"\nversion = "1"\nrequires-python = ">=3.11"\n'
SETUPTOOLS = PYPROJECT + '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
UV = SETUPTOOLS + '[dependency-groups]\ndev = ["pytest"]\n[tool.uv]\nenvironments = ["sys_platform == \'linux\'"]\n'
JAVA = {
    ".gitignore": "target\nbuild\n.gradle\n",
    "src/main/java/Calc.java": "class Calc { static int add(int a, int b) { return a - b; } }",
    "src/test/java/CalcTest.java": "public class CalcTest { @org.junit.Test public void add() "
    "{ org.junit.Assert.assertEquals(3, Calc.add(1, 2)); } }",
}


def owner_runs(project, script, **variables):
    done = subprocess.run(["bash", "-ec", script], cwd=project.root, env=os.environ | variables, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def mended(project, check, **settings):
    fix = bash("git grep -lz 'a - b' | xargs -0 sed -i 's/a - b/a + b/'")
    run = project.run(worker=steps(fix), check={}, limits={"rounds": 1}, **settings)
    assert f"test command: {check}" in run.notes()
    assert (run.status, run.files()) == ("passed", run.files("main")), run.reason
    return run


@pytest.fixture
def wheels(monkeypatch):
    return str(require(monkeypatch, "uv").parents[1] / "wheels")


@pytest.mark.parametrize(("option", "sandbox"), [("", "bubblewrap"), ("--no-editable", "bubblewrap"), ("", "none")])
def test_uv(project, wheels, option, sandbox):
    project.put(PYTHON | {"pyproject.toml": UV})
    owner_runs(project, f"uv sync --no-index {option}", UV_FIND_LINKS=wheels, UV_PYTHON=sys.executable)
    assert mended(project.commit({}), "uv run pytest", sandbox=sandbox).report["tests"]["passed"] == 1


def test_uv_that_has_not_synced(project, wheels):
    project.put(PYTHON | {"pyproject.toml": UV})
    owner_runs(project, "uv lock --no-index", UV_FIND_LINKS=wheels, UV_PYTHON=sys.executable)
    with pytest.raises(UsageError, match="`uv sync`"):
        project.commit({}).run(check={})


@pytest.mark.parametrize("in_project", ["true", "false"])
def test_poetry(project, wheels, in_project):
    owner_runs(
        project.put(PYTHON | {"pyproject.toml": PYPROJECT}), "poetry install", POETRY_VIRTUALENVS_IN_PROJECT=in_project
    )
    assert mended(project.commit({}), "poetry run python -m unittest").report["tests"]["passed"] == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"tox.ini": "[testenv]\ndeps = pytest\ncommands = pytest\n"},
        {"tox.toml": '[env_run_base]\ndeps = ["pytest"]\ncommands = [["pytest"]]\n'},
    ],
)
def test_tox(project, wheels, settings):
    project.commit(PYTHON | settings | {"pyproject.toml": SETUPTOOLS})
    owner_runs(project, "tox -e py --notest", PIP_NO_INDEX="1", PIP_FIND_LINKS=wheels, PIP_COMPILE="0")
    assert mended(project, "tox -e py").report["tests"]["passed"] == 1


def test_vitest_with_a_config_file(project, monkeypatch):
    test = 'import {test, expect} from "vitest"; import {add} from "./add"; test("a", () => expect(add(1, 2)).toBe(3))'
    files = {".gitignore": "node_modules", "add.js": "export const add = (a, b) => a - b", "add.test.js": test}
    package = json.dumps({"type": "module", "scripts": {"test": "vitest"}})
    project.commit(files | {"package.json": package, "vitest.config.ts": "export default {}"})
    require_package(monkeypatch, "vitest", project.root)
    before = sorted(os.listdir(project.root / "node_modules"))
    assert mended(project, "CI=true npm test").report["tests"]["passed"] == 1
    assert sorted(os.listdir(project.root / "node_modules")) == before


@pytest.mark.parametrize("manager", ["pnpm@10.18.0", "yarn@4.9.2"])
def test_a_monorepo_through_corepack(project, monkeypatch, tmp_path, manager):
    require(monkeypatch, "node")
    downloads = require(monkeypatch, "corepack").parents[2] / "home"
    shutil.copytree(downloads, Path.home() / ".cache/node/corepack")
    tool = manager.partition("@")[0]
    uses = {"name": "b", "scripts": {"test": "node t.js"}, "dependencies": {"a": "workspace:*", "c": "file:../../c"}}
    project.put(
        {
            ".gitignore": "node_modules\n.pnp.*\n.yarn\n",
            "package.json": json.dumps({"private": True, "packageManager": manager, "workspaces": ["packages/*"]}),
            "pnpm-workspace.yaml": "packages: [packages/*]",
            "packages/a/package.json": '{"name": "a"}',
            "packages/a/index.js": "module.exports = (a, b) => a - b",
            "packages/b/package.json": json.dumps(uses),
            "packages/b/t.js": 'require("assert").equal(require("a")(1, 2), require("c"))',
            "c/package.json": '{"name": "c", "version": "1.0.0"}',
            "c/index.js": "module.exports = 3",
        }
    )
    owner_runs(
        project, f"{tool} install", COREPACK_ENABLE_NETWORK="0", YARN_ENABLE_TELEMETRY="0", npm_config_offline="true"
    )
    mended(project.commit({}), tool)


def test_cmake(project, monkeypatch):
    require(monkeypatch, "cmake")
    build = "project(p C)\nenable_testing()\nadd_executable(t t.c)\nadd_test(t t)\n"
    source = "int main() { int a = 1, b = 2; return a - b != 3; }"
    project.commit({"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.20)\n{build}", "t.c": source})
    assert mended(project, "cmake").report["tests"]["passed"] == 1


@contextmanager
def registry(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def assert_proved(project, check, look):
    """A whole run would start the JVM a dozen times, so one trial of the mended code has to do."""
    project.commit({path: text.replace("a - b", "a + b") for path, text in JAVA.items()})
    said = project.command("doctor").stdout
    assert f"check       {check}" in said and "1 of 1 test pass" in said, said
    assert "the check passes" in project.command("doctor", "--check", look).stdout


def require_jars(monkeypatch, tool):
    if not (JARS / "org/apache/maven/plugins/maven-surefire-plugin").is_dir():
        pytest.skip(f"{tool} needs Debian's jars: run make test-toolchains")
    return require(monkeypatch, tool)


def test_maven_with_downloads_from_a_private_mirror(project, monkeypatch):
    allow_overlays(monkeypatch)
    require_jars(monkeypatch, "mvn")
    plugins = "".join(
        f"<plugin><artifactId>{name}</artifactId><version>{version}</version></plugin>"
        for name in ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin")
        for version in [max(os.listdir(JARS / "org/apache/maven/plugins" / name))]
    )
    pom = f"""<project><modelVersion>4.0.0</modelVersion><groupId>p</groupId><artifactId>p</artifactId>
<version>1</version><properties><maven.compiler.source>11</maven.compiler.source>
<maven.compiler.target>11</maven.compiler.target></properties><dependencies><dependency><groupId>junit</groupId>
<artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
<build><plugins>{plugins}</plugins></build></project>"""
    mirror = f"<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>file://{JARS}</url></mirror></mirrors>"
    login = "<servers><server><id>own</id><password>hunter2</password></server></servers>"
    settings = put(Path.home() / ".m2/settings.xml", f"<settings>{mirror}{login}</settings>")
    project.commit(JAVA | {"pom.xml": pom})
    owner_runs(project, "mvn -B test -Dmaven.test.failure.ignore", MAVEN_OPTS=f"-Duser.home={Path.home()}")
    assert_proved(project, "mvn", f"touch ~/.m2/repository/new && ! cat {settings} ~/.m2/settings.xml | grep hunter2")
    assert not (Path.home() / ".m2/repository/new").exists()


def test_gradle_through_its_wrapper(project, monkeypatch, tmp_path):
    installed = require_jars(monkeypatch, "gradle").resolve().parents[1]
    (served := tmp_path / "served").mkdir()
    (served / "maven").symlink_to(JARS)
    with ZipFile(served / "gradle-9-bin.zip", "w", strict_timestamps=False) as archive:
        for path in (installed, *installed.rglob("*")):
            archive.write(path, "gradle-9" / path.relative_to(installed))
    secret = put(Path.home() / ".gradle/gradle.properties", "token=hunter2\norg.gradle.daemon=false")
    with registry(served) as url:
        build = f"""plugins {{ id 'java' }}
repositories {{ maven {{ url = '{url}/maven'; allowInsecureProtocol = true }} }}
dependencies {{ testImplementation 'junit:junit:4.x' }}
test {{ ignoreFailures = project.hasProperty('lenient') }}"""
        project.put(JAVA | {"build.gradle": build, "settings.gradle": "rootProject.name = 'p'"})
        script = f"gradle wrapper --gradle-distribution-url {url}/gradle-9-bin.zip; ./gradlew test -Plenient"
        owner_runs(project, script, GRADLE_USER_HOME=str(secret.parent))
    assert_proved(project, "./gradlew", f"! cat {secret} ~/.gradle/gradle.properties | grep hunter2")
