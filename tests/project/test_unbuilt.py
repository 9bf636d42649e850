"""Which changes the check never sees, because nothing installs or builds them."""

import json
import os
import subprocess

import pytest

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.proof import Untested
from shoal.project.dependencies.installers import Installers
from shoal.run.delivery.untested import UntestedChanges
from shoal.run.start.own_commands import OwnCommands
from shoal.run.start.preparation import Preparation
from tests.project.test_requirements import BLOBS, tree
from tests.support.project import steps, write
from tests.support.toolchains import require

READ = BLOBS.__getitem__
MANIFESTS = {
    "requirements.txt": "tiny==2.0",
    "requirements.in": "tiny",
    "requirements/dev.txt": "-r ../requirements.txt",
    "pyproject.toml": "",
    "uv.lock": "",
    "tox.ini": "",
    "package.json": '{"workspaces": ["packages/*"], "scripts": {"test": "node t.js", "deps": "npm ci"}}',
    "packages/a/package.json": "{}",
    "web/package.json": "{}",
    "site/package.json": "{}",
    "Cargo.toml": '[dependencies]\ninner = {path = "inner"}',
    "inner/Cargo.toml": "",
    "fuzz/Cargo.toml": "",
    "go.mod": "",
    "tools/go.mod": "",
    "java/pom.xml": "",
}
SCRIPTS = {
    "setup.sh": "# npm ci\nuv sync",
    "Makefile": "gen:\n\ttrue\ntest:\n\tcargo test\ndev: install\ninstall:\n\tpip install -r requirements.txt\n",
    "justfile": "gen:\n    true\ninstall:\n    pip install -r requirements.txt\n",
    "Taskfile.yml": "tasks:\n  gen: 'true'\n  install:\n    cmds: [pip install -r requirements.txt]\n",
}
BUILD = {"build": "mkdir -p dist && cp src/add.js dist/add.js", "test": "node --test"}
BUNDLED = {
    ".gitignore": "dist\ndata\nnode_modules\n",
    "package.json": json.dumps({"scripts": BUILD}),
    "src/add.js": "exports.add = (a, b) => a + b\n",
    "test/add.test.js": "require('dep'); require('node:test')('a', require('../dist/add.js').add.bind(0, 1, 2))",
}


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("npm test && uv run pytest && npm run install-docs && npm install -g x", ""),
        ("pip install --no-deps -e . && pip install -q pytest && cargo fmt", ""),
        ("echo pip install -r requirements.txt; pip install --dry-run -r requirements.txt", ""),
        ("make gen; just gen; task gen", ""),
        ("make dev", "requirements.txt"),
        ("just install", "requirements.txt"),
        ("task install", "requirements.txt"),
        (".venv/bin/python -m pip install -r requirements/dev.txt", "requirements/dev.txt requirements.txt"),
        ("uv pip install -e '.[test]'", "pyproject.toml"),
        ("./setup.sh", "pyproject.toml uv.lock"),
        ("uv sync --frozen", "uv.lock"),
        ("tox -e py", "tox.ini"),
        ("yarn --frozen-lockfile", "package.json packages/a/package.json"),
        ("npm run deps", "package.json packages/a/package.json"),
        ("npm --prefix web ci", "web/package.json"),
        ("(cd web && npm ci) && (cd site && npm ci)", "web/package.json site/package.json"),
        ("make test", "Cargo.toml inner/Cargo.toml"),
        ("go test ./... && ./mvnw test", "go.mod java/pom.xml"),
    ],
)
def test_what_the_users_own_commands_install(script, paths):
    start = tree(MANIFESTS | SCRIPTS)
    assert Installers(OwnCommands(start, READ).run_by(script, ""), start, READ).installed == set(paths.split())


def test_a_list_that_was_compiled_from_the_manifest_tries_it_if_they_agree():
    start = tree(MANIFESTS)
    installers = Installers(OwnCommands(start, READ).run_by("pip-sync", ""), start, READ)
    assert [installers.tries(Untested("requirements.in", "tiny", each)) for each in (">=2", ">=3")] == [True, False]


@pytest.fixture
def doubts(project, tmp_path):
    """Gives the paths that stay untested after some edits, the reason, and the preparation."""

    def find(files, ignored, edits, shared=(), on_cluster=False, setup=None, check="npm test"):
        project.commit(files).put(dict.fromkeys(ignored, ""))
        config = Config.model_validate({"setup": setup, "check": {"command": check}})
        created = type("Created", (), {"repo": project.root, "subfolder": "", "untested": [], "incoming": None})
        start = tree(files)
        preparation = Preparation(config, created, start, READ, shared, tmp_path / "run", os.environ, on_cluster)
        changes = UntestedChanges(config, created, start, READ, preparation, os.environ)
        untested = changes.of(tree(files | edits))
        return [each.path for each in untested], changes.reason(untested), preparation

    return find


@pytest.mark.parametrize(("setup", "paths"), [("make gen", ["requirements.txt"]), ("make install", [])])
def test_only_the_target_that_runs_ends_the_doubt(doubts, setup, paths):
    assert doubts(MANIFESTS | SCRIPTS, [], {"requirements.txt": "tiny==9999"}, setup=setup)[0] == paths


COMPILED = {".gitignore": "*.so", "py/setup.py": "", "py/calc.py": "", "py/plain.py": "", "core/add.h": ""}
BINARY = "py/calc.cpython-311-x86_64-linux-gnu.so"


def test_a_shadowed_module_and_a_header_elsewhere_are_sources(doubts):
    edits = dict.fromkeys(("py/calc.py", "py/plain.py", "core/add.h"), "new")
    assert sorted(doubts(COMPILED, [BINARY], edits, on_cluster=True)[0]) == ["core/add.h", "py/calc.py"]


@pytest.mark.parametrize("edited", ["py/plain.py", "py/calc.py", "core/add.h"])
def test_the_users_binary_is_copied_only_while_its_sources_are_unchanged(doubts, project, tmp_path, edited):
    files = COMPILED | {"Makefile": "gen:\n\ttrue\next:\n\tpython setup.py build_ext\n"}
    config = doubts(files, [BINARY], {}, setup="make gen")[2].config
    (tmp_path / "run/preparation/build_python.py").write_text("open('built', 'w')")
    project.put({edited: "new"})
    variables = os.environ | {"SHOAL_ROOT": str(project.root), "SHOAL_PREPARATION": str(tmp_path / "run/preparation")}
    subprocess.run(["bash", "-c", config.setup], cwd=project.root, env=variables, check=True)
    assert (project.root / "py/built").exists() == (edited != "py/plain.py")
    assert "/py/calc.py" in config.manifests


@pytest.mark.parametrize(
    ("shared", "check", "paths"),
    [("dist", "npm test", ["src/add.js"]), ("dist", "npm run build && npm test", []), ("data", "npm test", [])],
)
def test_shared_build_output_proves_nothing_unless_it_is_rebuilt(doubts, shared, check, paths):
    edits = dict.fromkeys(("src/add.js", "README.md", "test/new.test.js"), "new")
    found, reason, _ = doubts(BUNDLED, ["dist/add.js", "data/a"], edits, [shared], check=check)
    assert (found, "--check 'npm run build && npm test'" in reason) == (paths, bool(paths))


@pytest.mark.thorough
def test_the_remedy_for_build_output_builds_it(project, monkeypatch):
    require(monkeypatch, "node")
    project.commit(BUNDLED).put({"dist/add.js": BUNDLED["src/add.js"], "node_modules/dep/index.js": ""})
    with pytest.raises(UsageError) as refusal:
        project.run(check={})
    assert refusal.value.hint.endswith("--check 'npm run build && npm test'")
    check, once = {"command": "npm run build && npm test"}, {"rounds": 1}
    broken = steps(write("src/add.js", "this is not JavaScript"))
    assert project.run(worker=steps(write("src/add.js", "exports.add = () => 1")), check=check).status == "passed"
    assert project.run(worker=broken, check={}, share=["dist", "node_modules"], limits=once).status == "review"
