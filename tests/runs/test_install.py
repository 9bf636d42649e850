"""The product as it is installed, away from this checkout."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.project import ADD, NEG, STUBS, Project, by_task, delegate, steps, write
from tests.support.variants import mainly

CHECKOUT = Path(__file__).parents[2]
WHERE = """
import pathlib, sys, shoal

def test_it_is_the_installed_typed_package_and_no_provider_was_imported():
    package = pathlib.Path(shoal.__file__).parent
    assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
    assert not {"openai", "anthropic", "pydantic_ai"} & set(sys.modules)
"""


def pip(*arguments):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)


@pytest.mark.parametrize("source", mainly("git", ["wheel", "git"]))
@pytest.mark.slow
def test_an_installed_shoal_runs_the_main_job_and_the_manuals_team(project, tmp_path, source):
    if source == "wheel":
        pip("wheel", str(CHECKOUT), "--wheel-dir", str(tmp_path))
    else:
        paths = [CHECKOUT / name for name in ("pyproject.toml", "README.md", ".gitignore")]
        paths += [path for path in (CHECKOUT / "src").rglob("*") if path.is_file()]
        origin = Project(tmp_path / "origin").commit({path.relative_to(CHECKOUT): path.read_bytes() for path in paths})
        pip("wheel", f"git+file://{origin.root}", "--wheel-dir", str(tmp_path))
    environment = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip("--python", str(environment / "bin/python"), "install", str(next(tmp_path.glob("shoal-*.whl"))))
    # Dependencies are borrowed, as tests have no network. That folder's own .pth files, one to src/, are not read.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    worker = by_task({"add": steps(write("add.py", ADD)), "neg": steps(write("neg.py", NEG))})
    with project.commit(STUBS).serving(lead=steps(delegate("add") + delegate("neg")), worker=worker) as server:
        flags = ["--check", "pytest", "--team", "lead", "--agents", "4", "--budget", "5", "--json"]
        config = ["--config", project.config_file(server)]
        done = project.command("run", "make the tests pass", *flags, *config, command=[environment / "bin/shoal"])

    report = json.loads(done.stdout)
    assert (done.returncode, report["status"], report["landed"]) == (0, "passed", 2)
    assert project.git("rev-parse", report["branch"]) == report["commit"]

    own = tmp_path / "own"
    own.mkdir()
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/teams/writing-a-team.md").read_text(), re.DOTALL)
    for name, code in zip(("vetted.py", "test_vetted.py"), blocks, strict=True):
        (own / name).write_text(code)
    (own / "test_where.py").write_text(WHERE)
    command = [environment / "bin/python", "-m", "pytest", "-q", "test_vetted.py", "test_where.py"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tested = subprocess.run(command, cwd=own, env=env, capture_output=True, text=True)
    assert "2 passed" in tested.stdout, tested.stdout
