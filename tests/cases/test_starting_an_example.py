"""examples/run.py, as the README has a user type it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.project import FINISH, _toml, write
from tests.support.server import call

EXAMPLES = Path(__file__).parents[2] / "examples"
# It takes every statement and knows no query.
ENGINE = "class Database:\n    def execute(self, sql):\n        return []\n"


@pytest.mark.slow
def test_the_sql_example_reports_both_scores(project, tmp_path, monkeypatch):
    def peer(turn):
        if "0 of 62" not in turn.first or turn.step:
            return FINISH
        return call("claim_task", name="statements") + write("engine/database.py", ENGINE)

    # A copy with one topic of the ten, to be quick.
    examples = shutil.copytree(EXAMPLES, tmp_path / "my examples")
    prepare = examples / "sql-engine/prepare.py"
    prepare.write_text(prepare.read_text().replace("for topic in TOPICS:", "for topic in ['joins']:"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with project.serving(peer=peer) as server:
        settings = [f"models.m={_toml(server.model_table('chat', 'peer'))}", "limits.rounds=1", "teams.flat.patience=1"]
        flags = ["--agents", "1", "--json", *(word for setting in settings for word in ("--set", setting))]
        ended = project.command("sql-engine", "m", *flags, command=(sys.executable, examples / "run.py"))

    report = json.loads(ended.stdout)
    nothing, statements = {"passed": 0, "total": 62}, {"passed": 2, "total": 62}
    assert (ended.returncode, report["team"], report["landed"], report["tests"]) == (1, "flat", 1, statements)
    assert [point["tests"] for point in report["held_out"]] == [nothing, statements]
    assert report["held_out"][-1]["commit"] == report["commit"]
