"""Large outputs: what is kept, what the cap drops, and what `clean` spares."""

import os
from pathlib import Path

import pytest
from pydantic import ValidationError

from shoal.cli.commands.clean import clean_runs
from shoal.config.schema.environment import OutputsConfig
from shoal.journal import events
from shoal.judge.outputs.store import OutputStore
from tests.support.contests import trying
from tests.support.project import bash, steps, write
from tests.support.swarms import WAIT, at_once, each

# The score is x, and the checkpoint is 1,000 bytes that start with x and the seed.
TRAIN = 'mkdir -p out; printf "%-1000s" "$(cat x) $SHOAL_SEED" > out/model.pt; cat x\n'
START = {"x": "1\n", "train.sh": TRAIN}
SCORED = {"check": {"score": "sh train.sh"}, "outputs": {"paths": ["out/"]}}


def delivered(run):
    folder = run.events(events.SessionEnded)[-1].outputs
    assert Path(folder) == run.folder.path / "kept" / run.report["commit"]
    return Path(folder)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text().strip() for path in folder.rglob("*") if not path.is_dir()}


def checkpoints(run):
    return sorted(path.read_text().strip() for path in (run.folder.path / "kept").rglob("*.pt"))


def test_outputs_stay_out_of_git_and_are_found_by_commit(project):
    huge = bash("mkdir out; truncate -s 20G out/mine.pt; git add -A; git status --short; echo 5 > x")
    run = project.commit(START).run(worker=steps(huge), **SCORED)

    assert (run.status, run.files()) == ("passed", set(START))
    assert "mine.pt" not in run.events(events.CallReturned)[0].text
    assert contents(delivered(run)) == {"out/model.pt": "5 0"}
    assert not delivered(run).is_symlink()
    for commit, text in (("main", "1 0"), (run.branch, "5 0")):
        tree = project.git("rev-parse", f"{commit}^{{tree}}")
        assert contents(run.folder.path / "kept/trees" / tree) == {"out/model.pt": text}
    assert run.events(events.OutputsKept)[-1].files == {"out/model.pt": 1000}


def test_only_untracked_regular_files_are_kept_from_each_command(project, tmp_path):
    (tmp_path / "mine").mkdir()
    (own := tmp_path / "mine/own.pt").write_text("the user's")
    links = f"ln -s '{own}' link.pt; ln -s '{own.parent}' folder; mkfifo pipe.pt; mkdir .venv; touch .venv/lib.pt"
    run = project.commit({"x": "1\n", "tracked.pt": "old"}).run(
        worker=steps(write("x", "2\n")),
        check={
            "command": f"{links}; echo check > log.pt; echo check > model.pt",
            "score": "cp model.pt plot.pt; cat x",
        },
        artifact={"command": "cp x model.pt", "paths": ["model.pt"]},
        outputs={"paths": " *.pt "},
    )

    assert contents(delivered(run)) == {"log.pt": "check", "model.pt": "2", "plot.pt": "2"}
    assert own.read_text() == "the user's"


@pytest.mark.parametrize(("disk", "left"), [(1500, ["9 0"]), (2500, ["4 0", "9 0"])])
@pytest.mark.slow
def test_the_cap_drops_the_worst_and_the_winner_of_a_contest_keeps_its_own(project, disk, left):
    settings = SCORED | {"outputs": {"paths": ["out/"], "disk": disk}}
    run = project.commit(START).run(
        team="research", agents=1, researcher=steps(trying(3), trying(9), trying(4), trying(2)), **settings
    )

    assert contents(delivered(run)) == {"out/model.pt": "9 0"}
    assert checkpoints(run) == left
    assert run.notes().count("outgrown outputs.disk") == 1


def test_a_later_and_worse_landing_does_not_push_out_the_best(project):
    run = project.commit(START).run(
        team="lead",
        lead=steps(at_once("good"), WAIT, at_once("worse"), WAIT),
        worker=each(good=steps(write("x", "-7\n")), worse=steps(write("x", "0\n"))),
        check={"score": "sh train.sh", "minimize": True},
        outputs={"paths": ["*.pt"], "disk": "1.5kB"},
    )

    assert (run.file("x"), checkpoints(run)) == ("-7\n", ["-7 0"])


def test_the_summary_says_when_the_delivered_outputs_did_not_fit(project):
    settings = SCORED | {"outputs": {"paths": ["out/"], "disk": 999}}
    run = project.commit(START).run(worker=steps(write("x", "5\n")), **settings)

    assert (run.status, run.events(events.SessionEnded)[-1].outputs, checkpoints(run)) == ("passed", "", [])
    [note] = [event.text for event in run.events(events.Noted) if event.lasting and "outputs" in event.text]
    assert note.startswith(f"No outputs of {run.report['commit'][:10]} were kept: they did not fit")


def test_clean_spares_the_delivered_outputs_until_the_run_is_named(project, capsys):
    run = project.commit(START).run(worker=steps(write("x", "5\n")), **SCORED)
    for name in ("caches", "builds"):
        (run.folder.path / name / "some").mkdir(parents=True)
    assert checkpoints(project.resume(worker=steps(), **SCORED)) == ["1 0", "5 0"]

    clean_runs(project.root, None, delete=False)
    assert checkpoints(run) == ["5 0"]
    assert not {"caches", "builds"} & set(os.listdir(run.folder.path))
    clean_runs(project.root, None, delete=True)
    assert f"shoal clean {run.folder.name} --delete" in capsys.readouterr().out
    assert contents(delivered(run)) == {"out/model.pt": "5 0"}
    clean_runs(project.root, run.folder.name, delete=True)
    assert "were deleted with it" in capsys.readouterr().out
    assert not run.folder.path.exists()


@pytest.mark.parametrize("moved", [False, True])
def test_moves_that_a_crash_cut_short_are_put_right(tmp_path, moved):
    shelf = OutputStore(tmp_path)
    for folder in ("commit" if moved else "trees/tree", "trees/not-in-the-journal", "dropped-1"):
        (shelf.root / folder).mkdir(parents=True)
        (shelf.root / folder / "model.pt").write_text(folder)
    (shelf.root / "trees/tree.link").symlink_to("../commit")

    shelf.recover(["tree"])

    assert shelf.name_after("tree", "commit") == shelf.root / "commit"
    assert list(shelf.root.rglob("*.pt")) == [shelf.root / "commit/model.pt"]
    assert os.listdir(shelf.root / "trees") == ["tree"]


def test_patterns_as_people_type_them():
    assert OutputsConfig(paths=["./out/ ", "", "*.pt\r"]).paths == ["/out/", "*.pt"]
    with pytest.raises(ValidationError, match="inside the repository"):
        OutputsConfig(paths=["../out"])
