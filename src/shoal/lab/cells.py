"""The runs of a study, and where each is kept. All that a study knows is in the journals of its runs."""

import json
import os
import re
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from hashlib import sha1
from pathlib import Path

from shoal.config.loading.validation import validate, within
from shoal.config.schema.fields import is_team_file
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.journal.folds.progress import COMPLETE, Progress
from shoal.journal.reader import connect
from shoal.lab.ready import require_tiers
from shoal.lab.study import Arm, Study
from shoal.lab.task import LabTask, commit_folder, require_measurable
from shoal.run.plan import Plan
from shoal.sandbox.mounts.paths import remove_tree
from shoal.stored.home import RunFolder, list_runs
from shoal.stored.stored_run import read_progress
from shoal.teams import find_team

_INCIDENTAL = {"hooks": True, "models": {"__all__": {"base_url", "api_key_env", "concurrency", "requests_per_minute"}}}
_FINAL_STATUSES = (*COMPLETE, "incomplete", "failed", "budget", "time")
"""The statuses that end a cell. A resume would give one arm more rounds or money than another."""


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
        """The file that says why the run could not start, which leaves no journal."""
        return self.folder / "refused.txt"

    @property
    def crash(self) -> str:
        return self.refusal.read_text("utf-8", "replace") if self.refusal.exists() else ""

    @property
    def cut_short(self) -> Path:
        """The file that marks a run which the study's stop reached. It may have a status, yet lack its last checks."""
        return self.folder / "cut-short"

    def is_done(self, progress: Progress) -> bool:
        """Whether the run is over. Its own limits are part of the experiment; a crash, error or stop leaves it open."""
        is_stalled = progress.status == "stopped" and progress.stall_clock.stalled
        has_ended = is_stalled or progress.status in _FINAL_STATUSES
        return has_ended and not self.cut_short.exists()

    @property
    def run(self) -> RunFolder | None:
        return next(reversed(_runs_in(self.home)), None)

    def make_repository(self) -> None:
        """Copy the task's files into a repository of one commit, so that their history gives nothing away."""
        remove_tree(self.repo)
        shutil.copytree(self.task.files, self.repo, symlinks=True, ignore=shutil.ignore_patterns(".git", "__pycache__"))
        commit_folder(self.repo)


def study_folder(home: Path, study: Study) -> Path:
    return home / "studies" / f"{_folder_name(study.path.stem)}-{sha1(os.fsencode(study.identity)).hexdigest()[:10]}"


def plan_cells(study: Study, folder: Path, environ: Mapping[str, str]) -> list[Cell]:
    """All the cells, repeat by repeat and task by task, so that a study cut short still has its arms in pairs."""
    require_tiers(study.settings(arm, study.tasks[0]) for arm in study.arms)
    firsts = [_first_cell(study, arm, task, folder, environ) for task in study.tasks for arm in study.arms]
    return [
        replace(cell, repeat=repeat, folder=cell.folder.with_name(f"{cell.folder.name}-{repeat}"))
        for repeat in range(1, study.repeats + 1)
        for cell in firsts
    ]


def _first_cell(study: Study, arm: Arm, task: LabTask, folder: Path, environ: Mapping[str, str]) -> Cell:
    """The cell that all repeats are copied from. Its folder still lacks the repeat's number."""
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
    identity = json.dumps([arm.name, task.name, _defining_settings(plan.config), task.fingerprint], sort_keys=True)
    name = f"{_folder_name(arm.name)}-{_folder_name(task.name)}-{sha1(identity.encode()).hexdigest()[:10]}"
    config = _with_others_hidden(plan.config, task, study, folder)
    models = list(dict.fromkeys(plan.models[role].id for role in plan.roles_in_use))
    return Cell(arm, task, 1, config, plan.budget or 0.0, plan.agents, models, folder / "runs" / name)


def _defining_settings(config: Config) -> dict[str, object]:
    """The settings that make a run what it is. A model that it does not name is none of them."""
    settings = config.model_dump(mode="json", exclude_defaults=True, exclude=_INCIDENTAL)  # type: ignore[arg-type]
    if is_team_file(config.team):
        settings["team"] = [config.team, sha1(Path(config.team).read_bytes()).hexdigest()]
    models = settings.pop("models", {})
    used: dict[str, object] = {}
    for _ in range(2):  # A model's id may end in another's name.
        text = json.dumps([settings, used], ensure_ascii=False)
        used = {name: model for name, model in models.items() if f'{name}"' in text}
    return settings | ({"models": used} if used else {})


def _with_others_hidden(config: Config, task: LabTask, study: Study, folder: Path) -> Config:
    """`config` with other runs and tasks hidden. A sandbox shows what is on PATH, and they may lie there."""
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


def _runs_in(home: Path) -> list[RunFolder]:
    return [run for run in list_runs(home, None) if not _is_blank(run.journal)]


def _is_blank(journal: Path) -> bool:
    """Whether a kill came between making the journal and giving it tables. Other damage is for the reader to name."""
    with suppress(sqlite3.Error), closing(connect(journal)) as database:
        return not database.execute("PRAGMA user_version").fetchone()[0]
    return False


def spent_by_folder(folder: Path) -> dict[Path, float]:
    """The dollars spent in each cell's folder, including cells under settings that the study no longer has."""
    return {
        cell: sum(read_progress(run).spend.total.known_usd for run in _runs_in(cell / "home"))
        for cell in folder.glob("runs/*")
    }


def _folder_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40]
