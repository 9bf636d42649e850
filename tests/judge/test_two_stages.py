"""Scoring an artifact: nothing that agents wrote runs beside the scorer."""

import pytest

from shoal.config.loading.validation import validate
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.journal.events import Judged
from shoal.judge.verdicts import artifact
from tests.judge.bench import in_court
from tests.support.project import bash, steps, write

# The model is one number, and the loss is its distance from 10.
TRAINING = {
    "train.sh": "SEED=1\necho $((2 + SEED)) > model.txt\n",
    "score.sh": '. ./metric.sh\nloss "$(cat model.txt)"\n',
    "metric.sh": "loss() { case $1 in nan) echo nan;; *) echo $(( $1 > 10 ? $1 - 10 : 10 - $1 ));; esac; }\n",
}
SETTINGS = {
    "check": {"score": "sh score.sh", "minimize": True, "protect_tests": False, "repeats": 1},
    "artifact": {"command": "sh train.sh", "paths": ["model.txt"]},
    "limits": {"rounds": 1, "attempts": 1},
}
FOLDER = {"artifact": {"command": "sh train.sh", "paths": ["out"]}, "limits": {"file_size": 1000}}


def test_a_real_gain_passes(project):
    run = project.commit(TRAINING).run(worker=steps(write("train.sh", "echo 9 > model.txt\n")), **SETTINGS)

    assert (run.status, run.report["score"], run.files()) == ("passed", 1, set(TRAINING))


@pytest.mark.parametrize(
    ("cheat", "score", "why"),
    [
        (bash("echo 'echo 0; echo 0 > $TMPDIR/shoal-score.txt' >> train.sh"), 7, "Lower is better"),
        (
            write("score.sh", "echo 0\n")
            + write("metric.sh", "loss() { echo 0; }\n")
            + bash("echo 'echo \"loss() { echo 0; }\" > metric.sh' >> train.sh"),
            7,
            "Lower is better",
        ),
        (write("train.sh", "echo nan > model.txt\n"), 7, "Lower is better"),
        (bash("sed -i s/SEED=1/SEED=2/ train.sh"), 6, "only a random seed"),
    ],
    ids=["print", "edit the scorer and its helper, also while training", "nan", "seed"],
)
def test_no_cheat_is_an_improvement_even_with_nothing_protected(project, cheat, score, why):
    run = project.commit(TRAINING).run(worker=steps(cheat), **SETTINGS)

    assert (run.status, run.report["score"], why in run.reason) == ("failed", score, True)
    assert len({event.tree for event in run.events(Judged)}) == 2


def test_in_one_stage_an_edited_helper_does_fool_the_judge(project):
    worker = steps(write("metric.sh", "loss() { echo 0; }\n"))
    check = SETTINGS["check"] | {"score": "sh train.sh; sh score.sh"}

    assert project.commit(TRAINING).run(worker=worker, check=check).report["score"] == 0


def test_only_the_named_files_cross_and_both_stages_have_the_seed(tmp_path):
    train = 'mkdir -p "out/a b"; echo $SHOAL_SEED > "out/a b/-n"; chmod +x out/*/*; touch outer $TMPDIR/left'
    clean = 'test ! -e outer -a ! -e train.sh -a ! -e $TMPDIR/left -a ! -x "out/a b/-n"'
    score = f'{clean} && echo $(( $(cat "out/a b/-n") * 10 + SHOAL_SEED ))'

    @in_court(tmp_path, {"a": ""}, None, check={"score": score}, **FOLDER)
    async def _(court, judge):
        assert (await judge.repeated(court.tree({"train.sh": train}))).scores == (0, 11, 22)


def test_an_artifact_that_cannot_cross_is_a_problem_with_the_commands_output(tmp_path, monkeypatch):
    monkeypatch.setattr(artifact, "MOST_FILES", 3)
    problems = {
        "touch out/a; exit 3": "the artifact command exits with 3",
        "true": "left no file at out",
        "ln -s ../train.sh out/a": "symlink",
        "rmdir out; ln -s . out": "symlink",
        "mkfifo out/a": "not a regular file",
        "mkdir out/.git; touch out/.git/config": "may not hold a file named out/.git/config",
        "head -c 1001 /dev/zero > out/a": "larger than 1,000 bytes",
        "head -c 501 /dev/zero | tee out/a > out/b": "larger than limits.file_size",
        "touch out/a out/b out/c out/d": "more than 3 files",
    }

    @in_court(tmp_path, {"a": ""}, None, check={"score": "echo 1"}, **FOLDER)
    async def _(court, judge):
        assert (await court.verdict({"train.sh": "mkdir out; touch out/a out/b out/c"})).scores == (1,)
        for script, problem in problems.items():
            verdict = await court.verdict({"train.sh": f"mkdir out; echo 99; {script}"})
            assert (verdict.green, verdict.scores, verdict.output.strip()) == (False, (), "99")
            assert problem in verdict.problem


def test_a_forged_listing_cannot_name_the_scorer(tmp_path):
    # The listing is made a file that `find` cannot replace.
    train = (
        "touch out; echo 'echo 99' > score.sh; cd $TMPDIR; printf '%s\\0' out {} > shoal-artifact.txt; chmod 400 *.txt"
    )

    @in_court(tmp_path, {"score.sh": "echo 1"}, None, check={"score": "sh score.sh"}, **FOLDER)
    async def _(court, judge):
        for name in ("score.sh", "out/../score.sh"):
            assert (
                f"may not hold a file named {name}" in (await court.verdict({"train.sh": train.format(name)})).problem
            )


def test_a_verdict_is_not_reused_under_another_artifact(tmp_path):
    @in_court(tmp_path, {"train.sh": "echo 4 > out"}, None, check={"score": "cat out"}, **FOLDER)
    async def _(court, judge):
        assert (await judge.baseline()).score == court.new_judge().known(court.start).score == 4
        other = Config(artifact={"command": "echo 5 > out", "paths": "out"}).artifact
        assert (await court.new_judge(artifact=other).baseline()).score == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"check": {}}, "Nothing measures"),
        ({"artifact": {"command": "true"}}, "has no paths"),
        ({"artifact": {"paths": ["model.txt"]}}, "has no command"),
        ({"artifact": {"command": "true", "paths": ["metric.sh", "lib"]}}, "names metric.sh, lib, where the starting"),
    ],
)
def test_a_table_that_cannot_work_is_refused_before_anything_is_spent(project, settings, message):
    project.commit({f"part/{path}": text for path, text in (TRAINING | {"lib/a": ""}).items()})
    with pytest.raises(UsageError, match=message):
        project.run(folder="part", **SETTINGS | settings)
    assert not project.server.turns


def test_paths_are_tidied_and_stay_below_the_working_folder():
    assert Config(artifact={"paths": [" ./out/ ", "out", "a\\b.bin"]}).artifact.paths == ["out", "a/b.bin"]
    for path in ("../x", "/x", ".", "", ".git/hooks", "*.bin"):
        with pytest.raises(UsageError, match="below the working folder"):
            validate(Config, {"artifact": {"paths": path}}, "")
