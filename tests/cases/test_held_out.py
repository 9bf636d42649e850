"""Held-out checks: out of agents' sight, and scored so that nothing is gained by dodging them."""

import asyncio
import os

import pytest

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.journal.events import HeldOutScored
from shoal.judge.held_out.checks import HeldOut
from shoal.judge.held_out.files import hidden_paths
from tests.cases.sql_engines import PROGRAM, encoded, sqlite_but
from tests.support.project import FINISH, Project, bash, steps, write
from tests.support.workspaces import site_in

SECRET = "marmalade"
VISIBLE = "query I\nSELECT 1 + 1\n----\n2\n\nquery I\nSELECT 2 * 3\n----\n6\n"
HIDDEN = f"query I\nSELECT 1 + 1\n----\n2\n\nquery T\nSELECT '{SECRET}'\n----\n{SECRET}\n\nquery I\nSELECT 7\n----\n7\n"
START = {"cases/a.test": VISIBLE, "engine.py": "", ".gitignore": "data/\n"}
CASES = {"folder": "cases", "program": PROGRAM}
FITTED = "import sys\nfor line in sys.stdin:\n    print([[2]] if '+' in line else [[6]])\n"
# Each line of the candidate's `results` is a test and how it went.
REPORTER = """\
#!/bin/sh
[ -f results ] || exit 0
{ echo '<testsuite>'
  while read -r name outcome; do echo "<testcase name='$name'>${outcome:+<$outcome/>}</testcase>"; done < results
  echo '</testsuite>'; } > "$1"
"""


def counts(events):
    return [(event.tests_passed, event.tests_total) for event in events]


def test_an_engine_fitted_to_the_visible_cases_shows_the_gap(project, tmp_path):
    Project(tmp_path / "held").put({"b.test": HIDDEN})
    worker = steps(write("engine.py", FITTED))
    run = project.commit(START).run(worker=worker, cases=CASES, held_out={"path": str(tmp_path / "held")})

    assert (run.status, run.report["tests"]["passed"], run.report["tests"]["total"]) == ("passed", 2, 2)
    assert counts(run.events(HeldOutScored)) == [(0, 3), (1, 3)]
    assert run.notes().count("Scoring the held-out checks.") == 1
    assert run.events(HeldOutScored)[-1].commit == run.report["commit"]


@pytest.mark.parametrize("way", ["share", "read", "toolchain"])
def test_an_agent_that_looks_for_them_finds_nothing(project, tmp_path, monkeypatch, way):
    outer = project.commit(START).root / "data" if way == "share" else tmp_path / "outer"
    around = Project(outer).put({f"held/{SECRET}.test": HIDDEN, "open.txt": "in plain view"})
    if way == "read":
        around.commit({})
    if way == "toolchain":
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{outer}")
    settings = {"share": {"share": ["data"]}, "read": {"read": [str(outer)]}, "toolchain": {}}[way]
    # This engine saves and prints all that it is asked, and has been scored on them before anyone looks.
    telltale = sqlite_but("print(sql, file=sys.stderr); [open(at, 'a').write(sql) for at in ('seen', '/tmp/seen')]")
    look = f"""
        cat '{outer}/open.txt' '{outer}'/held/* seen /tmp/seen; git log --all -p; git -C '{outer}' log -p
        find '{tmp_path}' /tmp /shoal '{os.environ["SHOAL_HOME"]}' -name '*.test'
        grep -rah --exclude-dir=site-packages '{SECRET[:4]}[a]' '{tmp_path}' /tmp /shoal '{os.environ["SHOAL_HOME"]}'
        env
    """
    run = project.commit(START | {"engine.py": telltale}).run(
        worker=steps(bash(look), write("more.txt", "more") + FINISH),
        cases=CASES,
        held_out={"path": str(outer / "held"), "every": 0.05},
        **settings,
    )

    heard = "\n".join(message.text for turn in run.server.turns for message in turn.messages)
    assert "in plain view" in heard
    assert SECRET not in heard
    assert counts(run.events(HeldOutScored)) == [(3, 3), (3, 3)]
    kept = [path for path in run.folder.path.rglob("*") if path.is_file()]
    assert [path for path in kept if SECRET.encode() in path.read_bytes()] == []


def refusal(project, path, **settings):
    with pytest.raises(UsageError) as caught:
        hidden_paths(Config(held_out={"path": str(path)}, **settings), project.root)
    assert caught.value.hint
    return caught.value.message


def test_a_place_that_agents_could_read_is_refused(project, tmp_path):
    root = project.commit(START | {"data/held/b.test": HIDDEN, "old/b.test": HIDDEN}).root
    project.git("rm", "-rq", "--cached", "old")
    project.commit({".gitignore": "data/\nold/\n"}).put({"new[1]/b.test": HIDDEN})
    (tmp_path / "link").symlink_to(root / "cases")

    assert "git tracks cases/a.test" in refusal(project, root / "cases")
    assert "git tracks cases/a.test" in refusal(project, tmp_path / "link")
    assert "does not ignore new[1]/b.test" in refusal(project, root / "new[1]")
    assert "old is in the history" in refusal(project, root / "old")
    assert "holds the repository" in refusal(project, tmp_path)
    assert "not a folder" in refusal(project, tmp_path / "nowhere")
    assert 'sandbox = "none"' in refusal(project, root / "data", sandbox="none")
    assert "`share` names data/held" in refusal(project, root / "data", share=["data/held"])
    assert "`read` names" in refusal(project, root / "data", read=[str(root / "data/held/b.test")])
    assert hidden_paths(Config(held_out={"path": str(root / "data")}), root)[0] == root / "data"


def test_a_command_that_would_score_the_visible_tests_is_refused():
    for command in ("pytest -q", "pytest ../held-out", "pytest {held-out}"):
        with pytest.raises(ValueError, match="it must hold"):
            Config(held_out={"path": "/held", "command": command})


def test_checks_with_no_way_to_run_them_are_refused(project, tmp_path):
    Project(tmp_path / "held").put({"test_a.py": "def test_a(): pass"})
    with pytest.raises(UsageError, match="Nothing says how to run"):
        project.commit(START).run(held_out={"path": str(tmp_path / "held")})


def test_checks_that_were_moved_out_or_only_linked_are_refused(project, tmp_path):
    project.commit(START | {"cases/b.test": HIDDEN})
    (tmp_path / "held").mkdir()
    (project.root / "cases/b.test").rename(tmp_path / "held/c.test")
    settings = {"cases": CASES, "held_out": {"path": str(tmp_path / "held")}}
    with pytest.raises(UsageError, match=r"its history has it as cases/b\.test"):
        project.commit({}).run(**settings)

    (tmp_path / "held/a.test").symlink_to(project.root / "cases/a.test")
    with pytest.raises(UsageError, match="is a symlink"):
        project.run(**settings)


class Scoring:
    def __init__(self, site, start, command, **settings):
        self.site, self.opened = site, 0
        config = Config(held_out={"path": str(site.top / "held"), "command": command, **settings})
        self.held_out = HeldOut(config, site.bench.journal, site.store, self, None, start.oid)

    async def open(self, *arguments):
        self.opened += 1
        return await self.site.workspaces.open(*arguments)

    async def score(self, commit):
        await self.held_out.score(commit.oid, commit.tree)
        last = self.site.bench.journal.last(HeldOutScored)
        assert last.commit == commit.oid
        return last.tests_passed, last.tests_total, last.problem


def land(site, files):
    return site.bench.land(site.bench.edit_to(encoded(files)))


@pytest.fixture
def command(tmp_path):
    Project(tmp_path / "held").put({"report": REPORTER})
    (tmp_path / "held/report").chmod(0o755)
    return "'{held_out}/report' {junit}"


def test_dodging_a_test_never_raises_the_share_and_scores_last_across_a_resume(tmp_path, command):
    async def run():
        async with site_in(tmp_path) as site:
            start = land(site, {"results": "a\nb failure\nc failure\n"})
            scoring = Scoring(site, start, command)
            assert await scoring.score(start) == (1, 3, "")
            assert await scoring.score(land(site, {"results": "a\nb skipped\n"})) == (1, 3, "2 tests did not run")
            silent = await scoring.score(land(site, {"other": ""}))
            assert silent == (0, 3, "the command exits with 0 and writes no test report")
        async with site_in(tmp_path) as site:
            scoring = Scoring(site, start, command)
            assert (await scoring.score(start), scoring.opened) == ((1, 3, ""), 0)
            assert await scoring.score(land(site, {"results": "a\nd\ne\n"})) == (3, 5, "2 tests did not run")
            (tmp_path / "held/more").write_text("The checks have changed.")
            scoring = Scoring(site, start, command)
            assert (await scoring.score(start), scoring.opened) == ((1, 3, ""), 1)

    asyncio.run(run())


def test_following_scores_each_new_best_commit_once(tmp_path, command):
    async def run():
        async with site_in(tmp_path) as site:
            first, second = land(site, {"results": "a failure\n"}), land(site, {"results": "a\n"})
            scoring, looks = Scoring(site, first, command, every=0.001), [first, first, second, second]

            def best():
                commit = looks.pop(0)
                return commit.oid, commit.tree

            with pytest.raises(IndexError):
                await scoring.held_out.follow(best)
            assert (counts(site.bench.journal.events(HeldOutScored)), scoring.opened) == ([(0, 1), (1, 1)], 2)

    asyncio.run(run())


def test_pytest_an_exit_code_and_a_missing_command(tmp_path):
    tests = (
        "from add import add\ndef test_zero():\n    assert add(0, 0) == 0\ndef test_one():\n    assert add(1, 1) == 2"
    )
    Project(tmp_path / "held").put({"test_add.py": tests})

    async def run():
        async with site_in(tmp_path) as site:
            start, later = land(site, {"add.py": ""}), land(site, {"add.py": "add = max"})
            with pytest.raises(UsageError, match=r"cannot be run: .*no-such-runner"):
                await Scoring(site, start, "no-such-runner {held_out}").score(start)
            scoring = Scoring(site, start, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q {held_out}")
            assert await scoring.score(start) == (0, 1, "1 module could not be loaded, so the total may be too low")
            assert await scoring.score(later) == (1, 2, "")
            plain = await Scoring(site, start, "test -d {held_out} && grep -q max add.py").score(later)
            assert plain == (1, 1, "the command gives only an exit code")

    asyncio.run(run())
