"""Reading the `eval.json` files of `programbench eval`, and scoring them by its rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from shoal.config.loading.user_files import read_text
from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.lab.programbench.catalogue import OfficialTask

_MEGABYTES = 1000
_NEARLY = 0.95


class _Test(msgspec.Struct):
    name: str
    status: Literal["passed", "skipped", "failure", "error", "system_error", "not_run"]
    branch: str = ""

    @property
    def full_name(self) -> str:
        return f"{self.branch}/{self.name}" if self.branch else self.name


class _BranchError(msgspec.Struct):
    error_code: str


class _Evaluation(msgspec.Struct):
    test_results: list[_Test]
    error_code: str | None = None
    test_branches: list[str] = []
    test_branch_errors: dict[str, list[_BranchError]] = {}
    warnings: list[str] = []


@dataclass(frozen=True)
class TaskScore:
    """The score of one submission."""

    id: str
    score: float
    passed: int
    tests: int
    leaderboard_score: float | None
    """The score with a repeated test counted once, as it last came out. None for a task outside the benchmark."""
    known: bool
    error: str | None
    branch_errors: dict[str, list[str]]
    system_errors: int
    warnings: list[str]


@dataclass(frozen=True)
class Leaderboard:
    """The figures over every task of the benchmark. One that was not evaluated counts as 0."""

    mean: float
    resolved: int
    nearly_resolved: int
    attempted: int
    tasks: int


@dataclass(frozen=True)
class RunScores:
    """The scores of one evaluated folder."""

    folder: str
    mean: float
    tasks: list[TaskScore]
    not_evaluated: list[str]
    leaderboard: Leaderboard


def read_scores(place: Path, tasks: Mapping[str, OfficialTask]) -> list[RunScores]:
    """The scores of the run in the folder `place`, or else of those in its subfolders."""
    runs = sorted({path.parents[1] for path in place.glob("*/*.eval.json")})
    if not (runs := runs or sorted({path.parents[1] for path in place.glob("*/*/*.eval.json")})):
        lack = "holds no TASK/TASK.eval.json" if place.is_dir() else "is not a folder"
        raise UsageError(f"{place} {lack}.", "Name a folder on which `programbench eval` has run.")
    return [_run_scores(run, tasks) for run in runs]


def _run_scores(run: Path, tasks: Mapping[str, OfficialTask]) -> RunScores:
    paths = sorted(run.glob("*/*.eval.json"))
    if stray := next((path for path in paths if path.name != f"{path.parent.name}.eval.json"), None):
        raise UsageError(f"{stray} is not named after its folder.", "Rename or remove it.")
    scores = [_task_score(path, tasks.get(path.parent.name)) for path in paths]
    waiting = {path.parent.name for path in run.glob("*/submission.tar.gz")} - {each.id for each in scores}
    ranked = [each.leaderboard_score for each in scores if each.leaderboard_score is not None]
    total = sum(not task.is_sample for task in tasks.values())
    nearly = sum(score >= _NEARLY for score in ranked)
    board = Leaderboard(_share(sum(ranked), total), ranked.count(1), nearly, len(ranked), total)
    return RunScores(str(run), _share(sum(each.score for each in scores), len(scores)), scores, sorted(waiting), board)


def _task_score(path: Path, task: OfficialTask | None) -> TaskScore:
    try:
        found = msgspec.json.decode(read_text(path, _MEGABYTES), type=_Evaluation)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = f"{path} is not a result of ProgramBench: {one_line(str(error), 200)}."
        raise UsageError(cause, "Run `programbench eval --force` on it.") from None
    tests, errors, warnings = found.test_results, found.test_branch_errors, found.warnings
    if task:
        counted_tests = task.counted_tests()
        if sorted(found.test_branches) != sorted(counted_tests.branches):
            tests = [test for test in tests if test.branch in counted_tests.branches]
            errors = {branch: each for branch, each in errors.items() if branch in counted_tests.branches}
        tests = [test for test in tests if test.full_name not in counted_tests.ignored]
        dropped = set(found.test_branches) - counted_tests.branches
        warnings = [text for text in warnings if not any(f"branch {branch}" in text for branch in dropped)]
    passed = sum(test.status == "passed" for test in tests)
    last = {test.full_name: test.status == "passed" for test in tests}
    return TaskScore(
        id=path.parent.name,
        score=_share(passed, len(tests)),
        passed=passed,
        tests=len(tests),
        leaderboard_score=_share(sum(last.values()), len(last)) if task and not task.is_sample else None,
        known=task is not None,
        error=found.error_code,
        branch_errors={branch: [error.error_code for error in each] for branch, each in errors.items()},
        system_errors=sum(test.status == "system_error" for test in tests),
        warnings=warnings,
    )


def _share(part: float, whole: int) -> float:
    return part / whole if whole else 0.0
