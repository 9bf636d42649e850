import os
import threading

import pytest

from shoal.journal import events
from tests.support.project import APIS, FINISH, bash, by_task, delegate, steps, together, write
from tests.support.server import call, say

DROP_MARKERS = bash("sed -i '/^<<<<<<< /d; /^=======$/d; /^>>>>>>> /d' list.txt")
KEEP_BOTH = steps(DROP_MARKERS)


def race(project, commands, **more):
    """Workers that all start from one commit, and each run one command."""
    started = threading.Barrier(len(commands), timeout=60)

    def worker(turn):
        if turn.step:
            return FINISH
        started.wait()
        return bash(commands[int(turn.first.split()[0])])

    lead = steps(together(delegate(f"{n}") for n in range(len(commands))))
    return project.run(team="lead", agents=len(commands), lead=lead, worker=worker, **more)


def inserting(count):
    return [f"sed -i '1a line {n}' list.txt" for n in range(count)]


@pytest.mark.parametrize("api", APIS)
def test_two_insertions_at_one_line_go_through_a_merger(project, api):
    run = race(project.commit({"list.txt": "top\nend\n"}), inserting(2), merger=KEEP_BOTH, api=api)

    assert sorted(run.file("list.txt").splitlines()) == ["end", "line 0", "line 1", "top"]
    assert (run.report["conflicts"], run.report["landed"], run.report["kept"]) == (1, 2, {})
    assert "Shoal-Merged-By: merger-1" in project.git("log", "-1", "--format=%B", run.branch)
    assert run.report["cost_by_role"]["merger"] > 0


def test_many_conflicts_on_one_file_are_merged_in_turn(project):
    settings = {"merger": KEEP_BOTH, "check": {"command": "true"}}
    run = race(project.commit({"list.txt": "top\nend\n"}), inserting(6), **settings)

    assert sorted(run.file("list.txt").splitlines()) == ["end", *(f"line {n}" for n in range(6)), "top"]
    assert run.report["conflicts"] == 5


@pytest.mark.parametrize("merger", [steps(), steps(bash("git checkout HEAD -- list.txt")), lambda turn: say("No.")])
def test_a_merger_that_fails_or_drops_a_side_lands_nothing_and_the_work_is_kept(project, merger):
    run = race(project.commit({"list.txt": "top\nend\n"}), inserting(2), merger=merger)

    (loser,) = [name for name in ("worker-1", "worker-2") if run.handoff(name).problem]
    both = run.file("list.txt") + run.file("list.txt", run.kept(loser))
    assert ("line 0" in both, "line 1" in both, "<<<" in both) == (True, True, False)
    assert any("conflicts with the trunk" in turn.last for turn in run.server.turns if turn.model == "lead")


@pytest.mark.parametrize("check", [{}, {"command": "true"}])
def test_sixteen_land_at_once(project, check):
    run = race(project.commit({}), [f"echo {n} > file-{n}" for n in range(16)], check=check)

    assert (run.report["landed"], run.files()) == (16, {f"file-{n}" for n in range(16)})


def test_every_kind_of_file_change_lands(project):
    text = "".join(f"line {n}\n" for n in range(30))
    project.commit({"old.txt": text, "gone": "x", "run.sh": "x", "dos.txt": "a\r\nb\r\nc\r\nd\r\n", "thing": "file"})
    commands = [
        "git mv old.txt new.txt && git commit -qm moved",
        "sed -i 's/line 7$/seven/' old.txt",
        r"rm gone; printf '\0\377\1' > blob.bin; ln -s /etc/passwd link; chmod +x run.sh",
        r"sed -i 's/^a/A/' dos.txt; echo x > 'naïve 日本.txt'; echo x > $'latin\xe9'; echo x > $'new\nline'",
        "sed -i 's/^d/D/' dos.txt; rm thing; mkdir thing; echo inner > thing/inner",
    ]
    run = race(project, commands)

    assert (run.report["landed"], run.report["conflicts"]) == (5, 0)
    odd = {"naïve 日本.txt", os.fsdecode(b"latin\xe9"), "new\nline"}
    assert run.files() == {"new.txt", "run.sh", "dos.txt", "thing/inner", "blob.bin", "link", *odd}
    assert run.file("new.txt") == text.replace("line 7\n", "seven\n")
    assert (run.file("dos.txt"), run.file("link")) == ("A\r\nb\r\nc\r\nD\r\n", "/etc/passwd")
    assert os.fsencode(run.file("blob.bin")) == b"\0\377\1"
    assert project.git("ls-tree", run.branch, "link", "run.sh").split()[::4] == ["120000", "100755"]
    project.git("fsck", "--strict")


def test_a_merger_gets_both_sides_of_a_binary_conflict_and_cannot_leave_them_so(project):
    merger = steps(FINISH, bash("cat data.shoal-incoming >> data; rm data.shoal-incoming"))
    run = race(project.commit({"data": b"\0"}), [r"printf 'a\0' > data", r"printf 'b\0' > data"], merger=merger)

    assert "A conflict is still open" in run.results("merger-1")[0]
    assert (sorted(run.file("data")), run.files()) == (["\0", "\0", "a", "b"], {"data"})


def test_an_agent_that_never_finishes_leaves_its_untracked_file_under_a_ref(project):
    run = project.commit({}).run(worker=lambda turn: say("Hm.") if turn.step else write("notes/new.txt", "precious"))

    assert (run.files(), run.file("notes/new.txt", run.kept("worker-1"))) == (set(), "precious")


def test_a_file_over_the_size_limit_is_named_and_never_dropped_silently(project):
    worker = steps(bash("head -c 5000 /dev/zero > big; touch small"), FINISH, bash("rm big"))
    run = project.commit({}).run(worker=worker, limits={"file_size": 1000})

    assert "big (it is larger than 1,000 bytes)" in run.results("worker-1")[1]
    assert run.files() == {"small"}


def test_the_users_dirty_checkout_is_byte_identical_and_its_changes_are_included(project):
    project.commit({"a": "1\n", "b": "1\n", "c": "1\n", ".gitignore": "ignored\n"}).put({"a": "staged\n"})
    project.git("add", "a")
    project.put({"a": "unstaged\n", "new": "untracked\n", "ignored": "x", ".env": "SECRET=1"})
    (project.root / "c").unlink()

    def state():
        files = (path for path in project.root.rglob("*") if path.is_file())
        mine = (path for path in files if not {"objects", "shoal"} & set(path.relative_to(project.root).parts))
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in mine}

    before = state()
    run = project.run(worker=steps(bash("cat a new > b; rm -rf .git")), uncommitted="include")

    assert state() == before
    assert (run.file("b"), run.files()) == ("unstaged\nuntracked\n", {"a", "b", "new", ".gitignore"})
    assert "not part of the run: .env" in run.notes()


@pytest.mark.parametrize("meddling", ["move", "check out"])
def test_a_branch_that_the_user_moved_or_is_on_is_never_overwritten(project, meddling):
    settings = {"check": {"command": "test -e two"}}
    first = project.commit({}).run(worker=steps(write("one", "")), limits={"rounds": 1}, **settings)
    project.git("switch", "-q", first.branch)
    if meddling == "move":
        project.git("commit", "--allow-empty", "-qm", "Mine")
        project.git("switch", "-q", "main")
    mine = project.git("rev-parse", first.branch)

    second = project.resume(worker=lambda turn: write("two", "") + FINISH, **settings)

    assert project.git("rev-parse", first.branch) == mine
    assert (second.branch, second.files()) == (f"{first.branch}-2", {"one", "two"})


def test_a_worker_resumed_after_failing_gets_its_unlanded_edits_back(project):
    worker = by_task(
        {"try": lambda turn: FINISH if "again" in turn.last else say("Hm") if turn.step else write("a", "1")}
    )
    lead = steps(delegate("try"), delegate("again", agent="worker-1"), call("list_agents"))
    run = project.commit({}).run(team="lead", teams={"lead": {"wait": "blocking"}}, lead=lead, worker=worker)

    assert (run.file("a"), run.results("lead")[2]) == ("1", "worker-1 (implement, finished): again")
    assert len(run.events(events.Landed)) == 1


def test_ignoring_follows_gits_rules_whatever_the_order_of_steps(project):
    project.commit({"made.gen": "old"}).commit({".gitignore": "*.gen\n"})
    worker = steps(
        bash("mkdir target; touch target/big.o; rm made.gen"), bash("echo target/ >> .gitignore; echo new > made.gen")
    )
    run = project.run(worker=worker)

    assert (run.files(), run.file("made.gen")) == ({".gitignore", "made.gen"}, "new\n")


def test_a_leads_write_does_not_overwrite_a_landing_that_it_has_not_heard_of(project):
    landed = threading.Event()

    def overwrite(turn):
        landed.wait(60)
        return write("list.txt", "TOP\n1\n2\n3\n")

    def listener(event):
        if isinstance(event, events.Landed):
            landed.set()

    thinking = threading.Event()
    worker = steps(lambda turn: thinking.wait(60) and bash("echo end >> list.txt"))
    lead = steps(delegate("append"), lambda turn: thinking.set() or overwrite(turn))
    run = project.commit({"list.txt": "top\n1\n2\n3\n"}).run(team="lead", lead=lead, worker=worker, listener=listener)

    assert run.file("list.txt") == "TOP\n1\n2\n3\nend\n"


def test_a_link_in_place_of_a_submodules_folder_does_not_end_the_run(project):
    project.commit({}).git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/lib")
    project.git("commit", "-qm", "Submodule")
    run = project.run(worker=steps(bash("rm -rf vendor; ln -s third vendor")))

    assert (run.status, run.files()) == ("finished", {"vendor"})


def test_an_unresolved_conflict_of_the_leads_is_not_merged_again_at_each_delegation(project):
    edited = threading.Event()
    worker = by_task({"edit": steps(lambda turn: edited.wait(60) and write("f", "theirs\n")), "idle": steps()})
    lead = steps(
        delegate("edit") + write("f", "mine\n"),
        lambda turn: edited.set() or call("wait_for_updates"),
        together(delegate("idle") for _ in range(3)),
        write("f", "base\n"),
    )
    run = project.commit({"f": "base\n"}).run(team="lead", lead=lead, worker=worker, merger=lambda turn: say("No."))

    assert [task.agent for task in run.events(events.TaskOpened) if task.spec.role == "merger"] == ["merger-1"]
    assert any("stopped following the trunk" in turn.last for turn in run.server.turns)


def test_build_output_that_an_agent_ignored_is_neither_kept_nor_landed_later(project):
    lead = steps(delegate("build"), delegate("again", agent="worker-1"))
    worker = steps(bash("echo out/ > .gitignore; mkdir out; touch out/app"))
    run = project.commit({}).run(team="lead", teams={"lead": {"wait": "blocking"}}, lead=lead, worker=worker)

    assert (run.files(), run.report["kept"]) == ({".gitignore"}, {})
