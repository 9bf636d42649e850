"""ProgramBench's own tasks, read from the data of its installed package. None of its code is run."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import msgspec

from shoal.config.loading.validation import did_you_mean
from shoal.core.errors import UsageError
from shoal.core.text import one_line

IMAGE_TAG = "task_cleanroom_v6"
"""The image that `programbench eval` uses by default. The package has it in code, and not in its data."""
_SAMPLE = "testorg__"


class _About(msgspec.Struct):
    repository: str
    commit: str
    language: str
    difficulty: str | None = None


class _Ignored(msgspec.Struct):
    name: str


class _Branch(msgspec.Struct):
    tests: list[str] = []
    ignored: bool | None = False
    ignored_tests: list[_Ignored] | None = None


class _Tests(msgspec.Struct):
    branches: dict[str, _Branch] | None = None


@dataclass(frozen=True)
class CountedTests:
    """The tests that count. They come in suites that ProgramBench calls branches, and are named `branch/test`."""

    branches: frozenset[str]
    ignored: frozenset[str]
    tests: int


@dataclass(frozen=True)
class OfficialTask:
    """One task in the package's data."""

    folder: Path

    @property
    def is_sample(self) -> bool:
        """Whether this is the calculator, which is no part of the benchmark."""
        return self.folder.name.startswith(_SAMPLE)

    def counted_tests(self) -> CountedTests:
        path = self.folder / "tests.json"
        try:
            branches = (path.exists() and msgspec.json.decode(path.read_bytes(), type=_Tests).branches) or {}
        except msgspec.DecodeError as error:
            raise _unreadable(path, error) from None
        ignored = {f"{name}/{test.name}" for name, each in branches.items() for test in each.ignored_tests or ()}
        active = {name: each.tests for name, each in branches.items() if not each.ignored}
        tests = {f"{name}/{test}" for name, tests in active.items() for test in tests}
        return CountedTests(frozenset(active), frozenset(ignored), len(tests - ignored))

    def facts(self) -> dict[str, object]:
        path, name = self.folder / "task.yaml", self.folder.name
        try:
            about = msgspec.yaml.decode(path.read_bytes(), type=_About)  # The package itself requires PyYAML.
        except msgspec.DecodeError as error:
            raise _unreadable(path, error) from None
        image = None if self.is_sample else f"programbench/{name.replace('__', '_1776_')}:{IMAGE_TAG}"
        more = {"tests": self.counted_tests().tests, "image": image, "sample": self.is_sample}
        return {"id": name, **msgspec.structs.asdict(about), **more}


def official_tasks() -> dict[str, OfficialTask]:
    """The installed package's tasks, by id."""
    spec = find_spec("programbench")
    places = (spec and spec.submodule_search_locations) or ()
    found = sorted(path.parent for place in places for path in Path(place).glob("data/tasks/*/task.yaml"))
    if not found:
        raise UsageError(
            "ProgramBench's tasks come with the package programbench, which is not installed.",
            "Run `pip install programbench` in Shoal's environment.",
        )
    return {folder.name: OfficialTask(folder) for folder in found}


def task_id(written: str, tasks: dict[str, OfficialTask]) -> str:
    if (name := written.strip().rstrip("/").lower()) in tasks:
        return name
    hint = did_you_mean(name, tasks) or "`shoal tasks programbench list` gives their ids."
    raise UsageError(f"{one_line(written)} is not a task of ProgramBench.", hint)


def _unreadable(path: Path, error: Exception) -> UsageError:
    return UsageError(f"{path} cannot be read: {error}.", "Shoal knows the format of programbench 1.2.5.")
