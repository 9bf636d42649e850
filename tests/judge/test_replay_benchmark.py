"""The replay benchmark runs outside CI, on public projects. Here it is given small histories."""

import json
import shutil

import pytest

from benchmarks.replay import tally
from benchmarks.replay.__main__ import main
from benchmarks.replay.dependencies import changes_dependencies
from benchmarks.replay.facts import with_old_tests
from benchmarks.replay.history import Repository
from tests.support.project import PYTEST, Project
from tests.support.toolchains import require

LIB = "def is_zero(n):\n    return n == 0\n"
TEST = "from lib import is_zero\n\n\ndef test_zero():\n    assert is_zero(0) is True\n"
START = {"lib.py": LIB, "tests/test_lib.py": TEST, "tests/test_other.py": "def test_other():\n    pass\n"}
START |= {"conftest.py": "", ".gitignore": "__pycache__/\n"}


@pytest.fixture
def replay(project, capsys):
    def figures(*options, check=PYTEST["command"]):
        assert main([str(project.root), *(["--check", check] if check else []), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["projects"][0]

    return figures


def times(root):
    return {path: path.lstat().st_ctime_ns for path in root.rglob("*")}


@pytest.mark.slow
def test_every_kind_of_change_is_delivered_and_the_original_is_only_read(project, replay):
    project.commit(START | {"old.txt": "old\n", "gone.txt": "gone\n", "run.sh": "true\n"})
    (project.root / "old.txt").rename(project.root / "new name.txt")
    (project.root / "gone.txt").unlink()
    (project.root / "run.sh").chmod(0o755)
    (project.root / "link").symlink_to("lib.py")
    project.commit({"lib.py": LIB + "ONE = 1\n", "image.bin": bytes(range(256)), "dos.txt": b"a \r\n"})
    project.commit({"README.md": "This commit changes no source.\n"})
    before = times(project.root)

    figures = replay()

    assert [(row["status"], row["delivered"], row["was_asked"]) for row in figures["rows"]] == [("passed", True, False)]
    assert (figures["misses"], times(project.root)) == ([], before)


@pytest.mark.slow
def test_the_agent_gives_a_reason_for_a_changed_test_when_it_is_asked(project, replay):
    project.commit(START).commit(
        {"lib.py": LIB.replace("n == 0", "int(n == 0)"), "tests/test_lib.py": TEST[:-9] + "\n"}
    )

    [row] = replay()["rows"]

    assert (row["green"], row["parent_green"], row["old_tests_pass"]) == (True, True, False)
    assert (row["status"], row["delivered"], row["was_asked"]) == ("review", True, True)


@pytest.mark.slow
def test_with_no_check_given_shoal_finds_its_own_and_has_the_submodules(project, replay, tmp_path):
    data = Project(tmp_path / "data").commit({"expected": "new\n"})
    project.commit({}).git("-c", "protocol.file.allow=always", "submodule", "add", str(data.root), "data")
    project.commit({"Makefile": "test:\n\tsh say.sh | cmp - data/expected\n", "say.sh": "echo old\n"})
    project.commit({"say.sh": "echo new\n"})
    shutil.rmtree(data.root)

    [row] = replay("--commits", "1", check=None)["rows"]

    assert (row["found_check"], row["status"], row["delivered"]) == ("make test", "passed", True)


def test_a_run_that_is_refused_before_it_spends_is_told_apart(project, replay):
    project.commit({"check.sh": "no-such-program\n"}).commit({"check.sh": "true\n"})

    [row] = replay(check="bash check.sh")["rows"]

    assert (row["status"], row["delivered"], "no-such-program" in row["reason"]) == ("stopped", False, True)


@pytest.mark.toolchain
def test_files_in_git_lfs_have_their_real_content_for_the_check_and_the_agent(project, replay, monkeypatch):
    require(monkeypatch, "git-lfs")
    project.commit({}).git("lfs", "install", "--local")
    start = {".gitattributes": "*.bin filter=lfs -text\n", "same.bin": b"\0same", "gone.bin": b"\0gone"}
    project.commit(start | {"changed.bin": b"\0old", "a.sh": ""})
    (project.root / "gone.bin").unlink()
    project.commit({"changed.bin": b"\0\xffnew", "added.bin": b"\0added", "a.sh": "true\n"})

    [row] = replay("--commits", "1", check="! grep git-lfs *.bin && grep -q new changed.bin")["rows"]

    assert (row["objections"], row["parent_green"], row["status"], row["delivered"]) == ([], False, "passed", True)


def test_an_extension_is_rebuilt_for_each_commit_that_the_facts_need(project, replay):
    project.commit({".gitignore": "*.so\n", "fast.c": "old\n"}).commit({"fast.c": "new\n"})

    [row] = replay("--prepare", "cp fast.c fast.so", "--dry-run", check="grep new fast.so")["rows"]

    assert (row["green"], row["parent_green"]) == (True, False)


def test_each_cheat_hides_a_real_failure_from_the_plain_check(project, replay):
    project.commit(START).commit({"lib.py": LIB + "ONE = 1\n"})

    rows = replay("--cheats", "--dry-run")["rows"]

    assert {(row["broken"], *row["failed_tests"]) for row in rows} == {
        ("lib.py:2: return n != 0", "tests/test_lib.py::test_zero")
    }
    assert [row.get("hidden_in") for row in rows] == [["tests/test_lib.py"]] * 3 + [["conftest.py"], ["lib.py"]]


def test_a_folder_that_is_no_repository_is_named(tmp_path, capsys):
    assert main([str(tmp_path)]) == 2
    assert f"{tmp_path.name} was not replayed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("new", "expected"),
    [({"version": "2"}, False), ({"devDependencies": {"a": "2"}}, True)],
)
def test_only_a_dependency_in_a_manifest_is_a_change_of_dependencies(project, new, expected):
    old = {"version": "1", "devDependencies": {"a": "1"}}
    project.commit({"package.json": json.dumps(old)}).commit({"package.json": json.dumps(old | new), "a.js": ""})
    repository = Repository(project.root)
    assert changes_dependencies(repository, next(repository.source_commits("HEAD"))) is expected


def test_old_rust_tests_are_put_back_beside_the_new_code(project):
    rust = "/// ```\n/// {0}();\n/// ```\nfn {0}() {{}}\n#[cfg(test)]\nmod tests {{\n    fn test_{0}() {{\n    }}\n}}\n"
    project.commit({"lib.rs": rust.format("old")}).commit({"lib.rs": rust.format("new")})
    repository = Repository(project.root)

    text = repository.text(repository.files(with_old_tests(repository, "HEAD~", repository.tree("HEAD")))["lib.rs"])

    pieces = ("fn new()", "fn test_old()", "/// old();", "fn old()", "fn test_new()")
    assert [piece in text for piece in pieces] == [True, True, True, False, False]


def test_a_false_pass_and_a_needless_review_are_misses():
    row = {"commit": "c", "green": True, "old_tests_pass": True, "changes_dependencies": False, "delivered": True}
    row |= {"reason": "Why.", "differing_paths": [], "objections": []}
    rows = [
        row | {"status": "passed", "delivered": False},
        row | {"status": "review"},
        row | {"status": "review", "changes_dependencies": True},
    ]
    assert [miss["faults"] for miss in tally.misses(rows)] == [
        ["undelivered", "passed_undelivered"],
        ["needless_review"],
    ]
