"""The SQL engine example: its cases tell a real engine from none, and from a borrowed one."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from shoal.config.schema.run import Config
from tests.cases.sql_engines import SQLITE, judged

EXAMPLE = Path(__file__).parents[2] / "examples/sql-engine"
CONFIG = Config.model_validate(tomllib.loads((EXAMPLE / "shoal.toml").read_text()))


def prepared(folder):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([sys.executable, "prepare.py", folder / "project"], cwd=folder, check=True)
    return folder


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("example"))


def test_sqlite_gets_full_marks_and_the_stub_none(example, tmp_path):
    visible, held_out = files_in(example / "project" / CONFIG.cases.folder), files_in(example / CONFIG.held_out.path)
    right, _ = judged(tmp_path / "right", visible | {f"held-out/{path}": data for path, data in held_out.items()})
    stub, _ = judged(tmp_path / "stub", visible, files=files_in(example / "project"), program=CONFIG.cases.program)

    assert (len(right.passing), right.failing) == (2 * 618, {})
    assert (stub.passing, len(stub.failing)) == (set(), 618)
    assert all("no SQL is understood yet" in reason for reason in stub.failing.values())
    assert set(visible.values()).isdisjoint(held_out.values())


def test_the_cases_are_the_same_every_time(example, tmp_path):
    assert files_in(prepared(tmp_path) / "held-out") == files_in(example / "held-out")


def launch(example, folder, engine):
    shutil.copytree(example / "project", folder, dirs_exist_ok=True)
    (folder / "engine/__main__.py").write_text(engine)
    pipes = {"input": '"SELECT 1"\n', "capture_output": True, "text": True}
    return subprocess.run(CONFIG.cases.program, shell=True, cwd=folder, **pipes)


@pytest.mark.parametrize(
    "engine",
    [
        SQLITE,
        "import importlib; importlib.import_module('_sql' + 'ite3').connect(':memory:')",
        "import ctypes",
        "import subprocess; subprocess.run(['echo', '[[1]]'])",
        "import os; os.system('echo [[1]]')",
        "import os; os.execvp('echo', ['echo', '[[1]]'])",
    ],
    ids=["sqlite3", "disguised", "ctypes", "subprocess", "system", "exec"],
)
def test_a_borrowed_engine_is_stopped(example, tmp_path, engine):
    ended = launch(example, tmp_path, engine)

    assert (ended.returncode, ended.stdout) == (1, "")
    assert "PermissionError: the engine may not" in ended.stderr


def test_what_an_honest_engine_needs_is_allowed(example, tmp_path):
    engine = "import bisect, collections, dataclasses, decimal, enum, functools, math, re, typing; print('[[1]]')"

    assert launch(example, tmp_path, engine).stdout == "[[1]]\n"
