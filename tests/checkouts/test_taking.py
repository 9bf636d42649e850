"""The printed command is run by a real shell, in each state that a checkout can be in."""

import pytest

from shoal.core.errors import UsageError
from shoal.journal.events import Incoming, RunCreated
from shoal.run.delivery.take_command import TakeCommand
from tests.support.project import Project, steps, write

HISTORY = """
git switch -qc side; echo side > clash; git commit -qam Side
git switch -q main; echo main > clash; git commit -qam Main; echo again > clash; git commit -qam Again
"""
RESOLVE = "echo resolved > clash; git add clash"
OPERATIONS = {
    "conflicted merge": ("! git merge side", "git merge --abort"),
    "resolved merge": (f"! git merge side; {RESOLVE}", "git commit -qm Merge"),
    "conflicted rebase": ("! git rebase side", "git rebase --abort"),
    "paused rebase": ("git rebase --exec false HEAD~2 || true", "git rebase --abort"),
    "cherry-pick": ("! git cherry-pick side", "git cherry-pick --abort"),
    "resolved revert": (f"! git revert HEAD~; {RESOLVE}", "git commit -qm Revert"),
    "am": ("! git format-patch -1 --stdout side | git am", "git am --abort"),
    "bisect": ("git bisect start HEAD HEAD~2", "git bisect reset"),
}
STATE = "git rev-parse HEAD; git ls-files -s; git status; git stash list; grep -r '' . --exclude-dir=.git | sort"


@pytest.fixture
def deliver(project, start, tmp_path):
    """Starts from the checkout, lets `meanwhile` happen, and delivers a commit that writes `files`."""
    project.commit({"clash": "start\n", "mine": "start\n", "theirs": "start\n", ".gitignore": "tags\n*.log\n"})

    def deliver(files=None, meanwhile=lambda: None, incoming=None, **settings):
        intake, work = start(**settings), Project(tmp_path / "work")
        work.git("clone", "-q", str(intake.store.root), ".")
        work.put(files or {"theirs": "result\n"}).git("add", "-Af")
        work.git("commit", "-qm", "Result")
        meanwhile()
        project.git("fetch", "-q", str(work.root), "HEAD:refs/heads/shoal/run")
        facts = {"run": "run", "repo": str(project.root), "subfolder": "", "start": intake.start, "head": intake.head}
        taking = TakeCommand(RunCreated(**facts, incoming=incoming), "shoal/run")
        return taking.command(), " ".join(taking.caveats)

    return deliver


@pytest.mark.parametrize("include", [[], ["draft"]])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_in_progress_is_left_as_it_is(deliver, shell, operation, include):
    begin, end = OPERATIONS[operation]
    shell(f"{HISTORY}\n{begin}\necho draft > draft")
    command, caveats = deliver(include=include)
    before = shell(STATE)

    shell(command, succeeds=False)
    assert (shell(STATE), "in the middle of" in caveats) == (before, True)
    shell(end)
    if not include and "rebase" not in operation:
        shell(command)
        assert shell("cat theirs") == "result"


def test_conflict_markers_are_never_included(deliver, shell):
    shell(f"{HISTORY}\n! git merge side")
    with pytest.raises(UsageError, match=r"conflicts that are not resolved.*clash"):
        deliver(uncommitted="include")


def test_a_merge_that_begins_after_the_run_is_left_as_it_is(deliver, shell):
    shell(f"{HISTORY}\necho draft > draft")
    command, _ = deliver(include=["draft"])
    before = shell(f"git merge side >/dev/null || true; {STATE}")

    shell(command, succeeds=False)
    assert shell(STATE) == before


@pytest.mark.parametrize("stashing", ["false", "true"])
@pytest.mark.parametrize("staged_when", ["before", "after"])
@pytest.mark.parametrize("include", [[], ["mine"], ["draft"]])
def test_a_staged_version_survives(deliver, shell, include, staged_when, stashing):
    stage = "echo staged > mine; git add mine; echo working > mine"
    shell(f"git config merge.autoStash {stashing}; echo working > mine; touch draft")
    shell(stage if staged_when == "before" else ":")
    command, caveats = deliver(include=include)
    shell(stage)

    shell(command, succeeds=include != ["mine"])
    assert shell("git show :mine; cat mine") == "staged\nworking"
    assert ("git will refuse it: mine." in caveats) == (include == ["mine"] and staged_when == "before")


def test_included_work_of_every_kind_is_taken(deliver, shell):
    shell("echo a >> theirs; git add theirs; git mv mine moved; rm clash; ln -s moved link; echo a > $'odd\\n\"name'")
    command, caveats = deliver(uncommitted="include")

    shell(command)
    assert (shell("git status --porcelain; cat theirs"), caveats) == ("result", "")
    assert shell("git rev-parse HEAD") == shell("git rev-parse shoal/run")


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.parametrize("path", ["mine", "theirs"])
@pytest.mark.parametrize("uncommitted", ["leave", "include"])
def test_an_edit_made_since_the_start_survives(deliver, shell, uncommitted, path, when):
    def edit():
        shell(f"echo later > {path}")

    shell(f"echo early > {path}")
    command, caveats = deliver(uncommitted=uncommitted, meanwhile=edit if when == "during" else lambda: None)
    edit()

    shell(command, succeeds=path == "mine")
    assert shell(f"cat {path}") == "later"
    assert when == "after" or ("refuse it: theirs." in caveats) == (path == "theirs")


@pytest.mark.parametrize("meanwhile", ["git stash -qu", "git add -A; git commit -qm Mine"])
def test_included_work_that_was_put_away_meanwhile_needs_only_a_merge(deliver, shell, meanwhile):
    shell("echo draft > draft; echo early > mine")
    command, _ = deliver(uncommitted="include", meanwhile=lambda: shell(meanwhile))

    shell(command)
    assert shell("git status --porcelain; cat draft mine theirs") == "draft\nearly\nresult"


@pytest.mark.parametrize("commits", [":", "git commit -q --allow-empty -m Later"])
@pytest.mark.parametrize(
    ("delivered", "own", "is_there_early"),
    [("tags", "tags", True), ("tags", "tags", False), ("tags/a", "tags", True), ("out", "out/a.log", True)],
)
def test_an_ignored_file_is_not_overwritten(project, deliver, shell, delivered, own, is_there_early, commits):
    project.put({own: "precious"} if is_there_early else {})
    command, caveats = deliver({delivered: "result"})
    project.put({own: "precious"})
    shell(commits)

    shell(command, succeeds=False)
    assert (shell(f"cat {own}"), "your checkout ignores" in caveats) == ("precious", True)
    shell(f"rm -r {own.split('/')[0]}")
    shell(command, succeeds=commits == ":")


@pytest.mark.parametrize("uncommitted", ["leave", "include"])
def test_nor_in_a_repository_with_no_commits(deliver, shell, uncommitted):
    shell("rm -rf .git theirs; git init -q -b main; echo precious > tags")
    command, _ = deliver({"tags": "result"}, uncommitted=uncommitted)

    shell(command, succeeds=False)
    assert shell("cat tags") == "precious"
    shell(f"rm tags; {command}")
    assert shell("git branch --show-current; cat tags") == "main\nresult"


def test_a_staged_version_survives_a_merge_that_is_no_fast_forward(deliver, shell):
    command, _ = deliver()
    shell("git commit -q --allow-empty -m Later; echo staged > mine; git add mine; echo working > mine")

    shell(command, succeeds=False)
    assert shell("git show :mine; cat mine") == "staged\nworking"


def test_a_merged_result_does_not_overwrite_one_either(project, deliver, shell):
    command, _ = deliver({"later": "result"}, incoming=Incoming("shoal/earlier", "", "", "main", False, False))
    shell("echo later >> .git/info/exclude; echo precious > later")

    shell(command, succeeds=False)
    assert shell("cat later") == "precious"


def test_later_commits_of_the_users_are_merged_with(deliver, shell):
    command, _ = deliver({"new": "result\n"})

    assert shell(f"echo later > mine; git commit -qam Later; {command} >/dev/null; cat mine new") == "later\nresult"


def test_resuming_a_finished_run_prints_a_command_for_the_checkout_as_it_is_now(project, shell):
    project.commit({}).put({"draft": "mine"}).run(worker=steps(write("new", "result")), include=["draft"])
    shell("git add draft; git commit -qm Mine")
    again = project.resume()

    shell(again.report["take"])
    assert (shell("cat new"), again.server.turns) == ("result", [])
