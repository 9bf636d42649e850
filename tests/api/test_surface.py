"""The public names are those of docs/reference/python-api.md, and the built-in teams need no others."""

import ast
import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shoal
import shoal.testing
from shoal.journal.folds.progress import Progress
from shoal.journal.reports.status import report

PAGE = (Path(__file__).parents[2] / "docs/reference/python-api.md").read_text()
TEAMS = Path(shoal.__file__).parent / "teams"
SOURCES = {path: ast.parse(path.read_text()) for path in TEAMS.glob("*/**/*.py") if path.parent.name != "loader"}
INTERNAL = {"Crew": set(), "Call": {"hub", "working_copy", "slot", "templates", "room"}}


def documented(heading):
    section = re.search(rf"^#+ `?{re.escape(heading)}\b.*?(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL)[0]
    return set(re.findall(r"`(\w+)[^`]*`", "".join(re.findall(r"^\|[^|]*", section, re.MULTILINE))))


def members(kind):
    return {name for name in (*dir(kind), *(each.name for each in dataclasses.fields(kind))) if name[0] != "_"}


def test_the_page_names_all_that_is_exported():
    assert set(shoal.__all__) == documented("Runs") | documented("Teams") | {"Crew", "Call"}
    assert set(shoal.testing.__all__) == documented("shoal.testing")
    assert [getattr(shoal, name) for name in shoal.__all__]
    with pytest.raises(AttributeError, match="Hub"):
        shoal.Hub  # noqa: B018


@pytest.mark.parametrize("name", INTERNAL)
def test_the_page_names_every_member_and_the_teams_use_no_other(name):
    assert members(getattr(shoal, name)) - INTERNAL[name] == documented(name)
    used = {
        node.attr
        for tree in SOURCES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).rpartition(".")[2].lstrip("_") == name.lower()
    }
    assert used
    assert used - documented(name) == set()


def test_the_teams_import_only_the_api_and_each_other():
    imported = {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for tree in SOURCES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    ours = {name for name in imported if name.startswith("shoal.") and not name.startswith("shoal.teams.")}
    assert "shoal.Team" in ours
    assert ours - {f"shoal.{name}" for name in shoal.__all__} == set()


def test_a_run_has_the_keys_of_the_json_report():
    assert members(shoal.Run) - {"events"} == set(report(Progress()))


def test_importing_the_package_loads_nothing_more():
    code = "import sys, shoal; print([name for name in sys.modules if name.startswith(('shoal.', 'pydantic'))])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
