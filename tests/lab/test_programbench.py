"""ProgramBench's formats, against its own package: its readers, its calculator task and its sample results."""

import copy
import inspect
import json
import os
import random
import shutil
import subprocess
import sys
import zipfile

import pytest
from programbench import submission as theirs
from programbench.constants import PACKAGE_ROOT, TASKS_DIR
from programbench.eval.eval import EvaluationResult, Evaluator, parse_test_results
from programbench.utils.load_data import get_active_branches, get_ignored_tests, load_all_instances

from shoal.cli.commands.lab import programbench as views
from shoal.core.errors import UsageError
from shoal.lab.programbench.catalogue import OfficialTask, official_tasks, task_id
from shoal.lab.programbench.scores import read_scores
from shoal.lab.programbench.submission import submit_run
from tests.support.project import Project, bash, steps, write

CALCULATOR = "testorg__calculator.abc1234"
SAMPLES = PACKAGE_ROOT / "data/test_runs"


@pytest.fixture(scope="module")
def instances():
    return {each["instance_id"]: each for each in load_all_instances()}


def test_the_list_is_the_packages(instances, capfd):
    views.list_tasks(as_json=True)
    listed = {task["id"]: task for task in json.loads(capfd.readouterr().out)}
    tag = inspect.signature(Evaluator).parameters["image_tag"].default
    assert listed.keys() == instances.keys() and len(listed) == 201
    assert (listed[CALCULATOR]["tests"], listed.pop(CALCULATOR)["image"]) == (3, None)
    for name, task in listed.items():
        assert (task["image"], task["commit"]) == (f"{instances[name]['image_name']}:{tag}", instances[name]["commit"])


def test_a_missing_package_and_a_wrong_id_are_named(monkeypatch):
    assert task_id(f" {CALCULATOR.upper()}/", official_tasks()) == CALCULATOR
    with pytest.raises(UsageError, match="not a task of ProgramBench"):
        task_id("calculator", official_tasks())
    monkeypatch.setitem(sys.modules, "programbench", None)
    with pytest.raises(UsageError, match="not installed"):
        official_tasks()


def test_the_sample_results_score_as_they_do_there(instances, capfd):
    runs = read_scores(SAMPLES, official_tasks())
    # The correct sample also holds three tests that did not run, under older names.
    assert [run.mean for run in runs] == [0.5, 0]
    assert [theirs.score_run(SAMPLES / name, instances)[CALCULATOR] for name in ("correct", "incorrect")] == [0.5, 0]
    views.scores(SAMPLES / "correct", as_json=False)
    assert capfd.readouterr().out.splitlines()[2].split() == [CALCULATOR, "50.0%", "3/6", "1", "warning"]


def test_ignored_tests_errors_and_repeats_count_as_they_do_there(instances, tmp_path):
    draw = random.Random(1)
    mixed = [name for name, each in instances.items() if len(each["branches"]) > 2]
    chosen = {name: copy.deepcopy(instances[name]) for name in draw.sample(mixed, 4)}
    tasks = official_tasks()
    for name, instance in chosen.items():  # The package's rules allow for ignored branches, and its data has none.
        next(iter(instance["branches"].values()))["ignored"] = True
        tasks[name] = OfficialTask(Project(tmp_path / "data" / name).put({"tests.json": json.dumps(instance)}).root)
    assert any(map(get_ignored_tests, chosen.values()))
    mixes = (["passed"], ["not_run"], ["passed"] * 40 + ["failure"], ["passed", "skipped", "error", "system_error"])
    for (name, instance), statuses in zip(chosen.items(), mixes, strict=True):
        branches = instance["branches"]
        names = [(branch, test) for branch, each in branches.items() for test in each["tests"][:60]]
        tests = [{"branch": b, "name": n, "status": draw.choice(statuses), "extra": {}} for b, n in names + names[::7]]
        result = EvaluationResult(
            test_results=tests,
            test_branches=list(branches),
            error_code="compile_failed" if statuses == ["not_run"] else None,
            test_branch_errors={branch: [{"error_code": "slow", "error_details": ""}] for branch in branches},
        )
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.eval.json").write_text(result.model_dump_json())
    (run,) = read_scores(tmp_path, tasks)
    ranked = theirs.score_run(tmp_path, chosen)
    assert {task.id: task.leaderboard_score for task in run.tasks} == ranked
    for task in run.tasks:
        whole = EvaluationResult.model_validate_json((tmp_path / task.id / f"{task.id}.eval.json").read_text())
        kept = whole.for_branches(get_active_branches(chosen[task.id]))
        kept = kept.without_ignored(get_ignored_tests(chosen[task.id]))
        assert (task.score, task.tests, task.error) == (kept.score, len(kept), kept.error_code)
        assert (task.system_errors, task.branch_errors.keys()) == (kept.n_system_errors, kept.test_branch_errors.keys())
    board, headline = run.leaderboard, theirs.aggregate(ranked, 200)
    assert (round(board.mean, 4), board.tasks) == (headline.mean_score, 200)
    assert (board.resolved / 2, board.nearly_resolved / 2) == (headline.resolved_pct, headline.near_resolved_pct)


@pytest.mark.parametrize("text", ["", "{}", '{"test_results": [{"name": "a", "status": "won"}]}'])
def test_a_broken_result_is_refused(tmp_path, text):
    Project(tmp_path / "run").put({f"{CALCULATOR}/{CALCULATOR}.eval.json": text})
    with pytest.raises(UsageError, match="not a result of ProgramBench"):
        read_scores(tmp_path, official_tasks())


def test_a_submitted_run_passes_the_calculators_own_tests(tmp_path):
    project = Project(tmp_path / "repo").commit({"calc/.gitattributes": "*.sh export-ignore\n", "outside.txt": ""})
    with pytest.raises(UsageError, match=r"delivered no compile\.sh"):
        submit_run(project.run(folder="calc", lead=steps(), worker=steps()).folder, CALCULATOR, tmp_path / "sent")
    with zipfile.ZipFile(SAMPLES / "correct" / CALCULATOR / "submission.zip") as sample:
        writes = [write(name, sample.read(name).decode()) for name in sample.namelist()]
    script = steps(*writes, bash("mkdir lib; ln -s ../calculator.sh lib/link; chmod +x compile.sh"))
    run = project.run(folder="calc", lead=script, worker=script).folder
    for out in ("sent", "again"):
        assert not submit_run(run, CALCULATOR, tmp_path / out).warnings
    archive, work = tmp_path / "fetched.tar.gz", tmp_path / "workspace"
    theirs.resolve_submission_tar(tmp_path / "sent" / CALCULATOR, archive)
    assert archive.read_bytes() == (tmp_path / "again" / CALCULATOR / "submission.tar.gz").read_bytes()
    assert archive.read_bytes()[4:8] == bytes(4), "gzip's header holds no time"

    # The evaluator's steps, without its container.
    shutil.copytree(next((TASKS_DIR / CALCULATOR / "tests").iterdir()), work)
    steps_there = f"tar -xzf {archive} && ./compile.sh && {sys.executable} -m pytest eval/tests --junitxml=results.xml"
    subprocess.run(
        steps_there, shell=True, cwd=work, check=True, env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    assert os.readlink(work / "lib/link") == "../calculator.sh" and not (work / "outside.txt").exists()
    result = parse_test_results((work / "results.xml").read_text(), branch="33128f6b8600")
    (tmp_path / "sent" / CALCULATOR / f"{CALCULATOR}.eval.json").write_text(result.model_dump_json())
    (task,) = read_scores(tmp_path / "sent", official_tasks())[0].tasks
    assert (task.passed, task.score) == (3, 1)

    (tmp_path / "sent" / CALCULATOR / "submission.tar.gz").write_bytes(b"older code")
    assert "results of other code" in submit_run(run, CALCULATOR, tmp_path / "sent").warnings[0]
