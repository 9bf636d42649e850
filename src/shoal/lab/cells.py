"""The runs of a study, and where each is kept. All that a study knows is in the journals of its runs."""

import json
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from hashlib import sha1
from pathlib import Path

from shoal.config.loading.validation import validate, within
from shoal.config.schema.fields import is_team_file
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.git.command import git
from shoal.journal.folds.progress import COMPLETE, Progress
from shoal.journal.reader import JournalReader, connect
from shoal.journal.snapshot import current_progress
from shoal.lab.ready import require_tiers
from shoal.lab.study import Arm, Study
from shoal.lab.task import LabTask, require_measurable
from shoal.run.plan import Plan
from shoal.sandbox.mounts.paths import remove_tree
from shoal.stored.home import RunFolder, list_runs
from shoal.teams import find_team

_NO_BEARING = {"hooks": True, "models": {"__all__": {"base_url", "api_key_env", "concurrency", "requests_per_minute"}}}
_OWN_ENDS = (*COMPLETE, "incomplete", "failed", "budget", "time")
"""Most of these could be resumed, but that would give one arm more rounds or money than another."""
_PERSON = {"NAME": "shoal", "EMAIL": "shoal@shoal.invalid", "DATE": "1700000000 +0000"}


@dataclass(frozen=True)
class Cell:
    """One run: an arm, on a task, for one repeat. It has its own repository and its own home, and so its own memory."""

    arm: Arm
    task: LabTask
    repeat: int
    config: Config
    cap: float
    """The most dollars that it can cost."""
    size: int
    """The most agents that work at once."""
    models: list[str]
    folder: Path

    @property
    def label(self) -> str:
        return f"{self.arm.name} on {self.task.name}, run {self.repeat}"

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def repo(self) -> Path:
        return self.folder / "repo"

    @property
    def refusal(self) -> Path:
        """Says why it could not start, which leaves no journal."""
        return self.folder / "refused.txt"

    @property
    def crash(self) -> str:
        return self.refusal.read_text("utf-8", "replace") if self.refusal.exists() else ""

    @property
    def cut_short(self) -> Path:
        """Marks a run that the study's stop reached. It may have a status, and yet lack its last checks."""
        return self.folder / "cut-short"

    def is_done(self, progress: Progress) -> bool:
        """A run's own limits are part of the experiment. Only a crash, an error or a stop leaves it open."""
        is_stalled = progress.status == "stopped" and progress.stall_clock.stalled
        has_ended = is_stalled or progress.status in _OWN_ENDS
        return has_ended and not self.cut_short.exists()

    @property
    def run(self) -> RunFolder | None:
        return next(reversed(_runs_in(self.home)), None)

    def make_repository(self) -> None:
        """With one commit, so that a task's own history gives nothing away."""
        remove_tree(self.repo)
        shutil.copytree(self.task.files, self.repo, symlinks=True, ignore=shutil.ignore_patterns(".git", "__pycache__"))
        env = {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in _PERSON.items()}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        git(self.repo, "init", "--quiet", "--template=", "--initial-branch=main", env=env)
        git(self.repo, "add", "--all", "--force", env=env)
        git(self.repo, "commit", "--quiet", "--allow-empty", "--message=Start", env=env)


def study_folder(home: Path, study: Study) -> Path:
    return home / "studies" / f"{_plain(study.path.stem)}-{sha1(os.fsencode(study.identity)).hexdigest()[:10]}"


def plan_cells(study: Study, folder: Path, environ: Mapping[str, str]) -> list[Cell]:
    """Repeat by repeat and task by task, so that a study which is cut short still has its arms in pairs."""
    require_tiers(study.settings(arm, study.tasks[0]) for arm in study.arms)
    firsts = [
        (arm, task, plan, _blinkered(plan.config, task, study, folder), place)
        for arm, task, plan, place in _first_cells(study, folder, environ)
    ]
    return [
        Cell(
            arm,
            task,
            repeat,
            config,
            plan.budget or 0.0,
            plan.agents,
            _models(plan),
            place.with_name(f"{place.name}-{repeat}"),
        )
        for repeat in range(1, study.repeats + 1)
        for arm, task, plan, config, place in firsts
    ]


def _first_cells(study: Study, folder: Path, environ: Mapping[str, str]) -> Iterator[tuple[Arm, LabTask, Plan, Path]]:
    for task in study.tasks:
        for arm in study.arms:
            with within(f"{arm.name} on {task.name}"):
                config = validate(Config, study.settings(arm, task), "")
                require_measurable(task, config)
                _require_apart(config, task, study, folder)
                plan = Plan(config, find_team(config.team), environ)
                if task is study.tasks[0]:
                    plan.role_setups("", ())  # Refuses a bad prompt now, and not run by run.
                if plan.budget and not any(model.paid for model in plan.models.values()):
                    plan.budget = None  # Whatever its cap, it cannot spend.
            # With other settings or files, it is another experiment, and gets a folder of its own.
            identity = json.dumps([arm.name, task.name, _bearing(plan.config), task.fingerprint], sort_keys=True)
            name = f"{_plain(arm.name)}-{_plain(task.name)}-{sha1(identity.encode()).hexdigest()[:10]}"
            yield arm, task, plan, folder / "runs" / name


def _bearing(config: Config) -> dict[str, object]:
    """The settings that make a run what it is. A model that it does not name is none of them."""
    settings = config.model_dump(mode="json", exclude_defaults=True, exclude=_NO_BEARING)  # type: ignore[arg-type]
    if is_team_file(config.team):
        settings["team"] = [config.team, sha1(Path(config.team).read_bytes()).hexdigest()]
    models = settings.pop("models", {})
    used: dict[str, object] = {}
    for _ in range(2):  # A model's id may end in another's name.
        text = json.dumps([settings, used], ensure_ascii=False)
        used = {name: model for name, model in models.items() if f'{name}"' in text}
    return settings | ({"models": used} if used else {})


def _blinkered(config: Config, task: LabTask, study: Study, folder: Path) -> Config:
    """A sandbox shows what is on PATH, and other runs or other tasks may lie there."""
    if config.sandbox == "none":
        return config
    shown = [Path(place).resolve() for place in config.read]
    wanted = {above for place in (task.folder, *shown) for above in (place, *place.parents)}
    others = (str(each.folder) for each in study.tasks if each.folder not in wanted)
    return config.model_copy(update={"hide": [*config.hide, str(folder), *others]})


def _require_apart(config: Config, task: LabTask, study: Study, folder: Path) -> None:
    for place in (Path(each).resolve() for each in config.read):
        if folder.is_relative_to(place) or place.is_relative_to(folder):
            raise UsageError(f"read names {place}, through which agents would see the study's other runs.")
        if place.is_relative_to(task.folder):
            continue
        if other := next((each for each in study.tasks if each.folder.is_relative_to(place)), None):
            raise UsageError(f"read names {place}, through which agents would see all of the task {other.name}.")


def _models(plan: Plan) -> list[str]:
    return list(dict.fromkeys(plan.models[role].id for role in plan.roles_in_use))


def _runs_in(home: Path) -> list[RunFolder]:
    return [run for run in list_runs(home, None) if not _is_blank(run.journal)]


def _is_blank(journal: Path) -> bool:
    """A kill can come between making the file and giving it its tables. Other damage is for the reader to name."""
    with suppress(sqlite3.Error), closing(connect(journal)) as database:
        return not database.execute("PRAGMA user_version").fetchone()[0]
    return False


def progress_of(run: RunFolder) -> Progress:
    with JournalReader(run.journal) as reader:
        return current_progress(reader)


def spent_by_folder(folder: Path) -> dict[Path, float]:
    """Runs under settings that the study no longer has were paid for too."""
    return {
        cell: sum(progress_of(run).spend.total.known_usd for run in _runs_in(cell / "home"))
        for cell in folder.glob("runs/*")
    }


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40]
