"""Every released format must open, whole, for ever.

`python -m tests.journal.test_stored_formats` makes the fixture of the current format. Never remake a released one.
"""

import os
import shutil
import sqlite3
import tarfile
import tempfile
import threading
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

from shoal.core.errors import UsageError
from shoal.core.folders import shoal_home
from shoal.journal import events
from shoal.journal.reader import JournalReader
from shoal.stored.home import new_run
from tests.runs.test_lost_work import KEEP_BOTH
from tests.runs.test_steering import steer
from tests.support.project import FINISH, Project, bash, by_task, delegate, steps, write
from tests.support.server import call

FIXTURES = Path(__file__).parents[1] / "fixtures"
SETTINGS = {"team": "lead", "api": "anthropic", "check": {"command": "test -e last"}}


def restore(project, version):
    """Put the stored run where this project's runs are, and point it at this project."""
    project.commit({})
    unpacked = project.root.parent / "stored"
    shutil.unpack_archive(FIXTURES / f"run-format-{version}.tar.xz", unpacked)
    run = new_run(shoal_home(os.environ), project.root)
    shutil.copytree(unpacked, run.path, dirs_exist_ok=True)
    with closing(sqlite3.connect(run.journal)) as database, database:
        query = "UPDATE events SET data = json_set(data, '$.repo', ?, '$.run', ?) WHERE kind = 'RunCreated'"
        database.execute(query, [str(project.root), run.name])
    return run


@pytest.mark.parametrize("version", range(1, events.FORMAT_VERSION + 1))
def test_a_stored_run_opens_and_resumes(project, version):
    restore(project, version)
    stored = project.outcome()
    assert (stored.status, stored.report["landed"], stored.report["conflicts"]) == ("stopped", 2, 1)
    assert "first round" in project.command("log", "lead").stdout

    run = project.resume(lead=lambda turn: FINISH, worker=lambda turn: write("last", "") + FINISH, **SETTINGS)

    assert (run.status, run.file("unlanded")) == ("passed", "saved before the stop")
    assert sorted(run.file("list.txt").split()) == ["a", "b", "top"]
    assert run.report["cost_usd"] > stored.report["cost_usd"] > 0
    project.git("fsck", "--strict")


def test_a_run_that_failed_before_resumes_gave_new_rounds_goes_on_from_its_work(project):
    """Commit 3c86651 stored it: `solo` landed one file, and hit the step limit in round 2 with another."""
    restore(project, "1-failed")
    assert (project.outcome().status, project.outcome().report["resumable"]) == ("failed", True)

    run = project.resume(worker=lambda turn: write("last", "") + FINISH, check={"command": "test -e last"})
    assert (run.status, run.files(), run.report["kept"]) == ("passed", {"landed", "unlanded", "last"}, {})


def test_a_run_that_passed_before_there_was_incomplete_is_not_paid_for_again(project):
    """Commit 3c86651 stored it: on a green check, `solo` hit the step limit and landed nothing."""
    restore(project, "1-empty")
    run = project.resume(check={"command": "true"})
    assert (run.status, run.server.turns) == ("passed", [])


def test_no_kind_of_event_is_ever_dropped():
    released = """RunCreated SessionStarted Noted RoundEnded Decided BranchChosen SessionEnded Reserved Settled
        TaskOpened TaskClosed LetterSent LettersRead Waiting Prompted Replied CallsMade CallStarted CallReturned
        FilesSaved Landed NotLanded Judged HeadJudged"""
    assert set(released.split()) <= {kind.__name__ for kind in get_args(events.AnyEvent)}


def test_a_newer_format_is_refused_and_left_alone(project):
    run = restore(project, 1)
    with closing(sqlite3.connect(run.journal)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="Upgrade Shoal"):
        JournalReader(run.journal)


def make_fixture(folder):
    """Two landings, one through a merger, then a second round that is stopped with a worker half done."""
    os.environ["SHOAL_HOME"] = str(folder / "home")
    project, both = Project(folder / "project").commit({"list.txt": "top\n"}), threading.Barrier(2)

    def append(turn):
        both.wait(30)
        return bash(f"echo {turn.first[-1]} >> list.txt")

    def stop(turn):
        steer(project, "stop")
        return bash("sleep 99")

    def lead(turn):
        if "The judge checked" in turn.last:
            return delegate("slow") + call("wait_for_updates")
        return FINISH if turn.step else delegate("add in the first round: a") + delegate("add in the first round: b")

    worker = by_task({"add": steps(append), "slow": steps(write("unlanded", "saved before the stop"), stop)})
    run = project.run(lead=lead, worker=worker, merger=KEEP_BOTH, **SETTINGS).folder
    # As after a crash, the landings are only in the journal, and have to be made again.
    (run.repository / "refs/heads/trunk").write_text(project.git("rev-parse", "main") + "\n")
    with tarfile.open(FIXTURES / f"run-format-{events.FORMAT_VERSION}.tar.xz", "w:xz") as archive:
        for path in (run.journal, run.repository):
            archive.add(path, path.name, filter=lambda member: None if "FETCH_HEAD" in member.name else member)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_fixture(Path(scratch))
