"""A task of a study: a folder with `task.toml`, and the starting files in `repo/`. See docs/lab/studies.md."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import file_digest, sha1
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from shoal.config.loading.layers import TeamOptions, trusted_layer
from shoal.config.loading.user_files import read_text, read_toml
from shoal.config.loading.validation import Table, did_you_mean, respell, validate, within
from shoal.config.schema.fields import Section, Word
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.git.command import git

TASK_FILE = "task.toml"
_TASK_KEYS = frozenset(
    {"goal", "check", "setup", "manifests", "lock_files", "ignore", "allow_markers", "builds", "outputs", "image"}
    | {"cases", "artifact", "oracle", "held_out", "reference", "read", "hide", "services"}
)
"""The settings that say what is to be done. Only the study may choose the team, the money and the access."""
_PATH_KEYS = (("read",), ("hide",), ("held_out", "path"), ("reference", "program"), ("reward", "tests"))
_LIST_MEGABYTES = 50
_PERSON = {"NAME": "shoal", "EMAIL": "shoal@shoal.invalid", "DATE": "1700000000 +0000"}


class Reward(Section):
    """A task's `[reward]` table, which says how a delivered commit is measured."""

    by: Annotated[Literal["held-out", "tests", "score", "passed"] | None, Word] = None
    tests: str | None = None
    worst: float | None = None
    best: float | None = None

    @model_validator(mode="after")
    def _require_a_span(self) -> Self:
        if (self.worst is None) != (self.best is None) or (self.best is not None and self.best == self.worst):
            raise ValueError("give both worst and best, and let them differ")
        return self


@dataclass(frozen=True)
class LabTask:
    """A task, as read from its folder."""

    name: str
    folder: Path
    settings: Table
    reward: Reward

    @property
    def files(self) -> Path:
        return self.folder / "repo"

    @cached_property
    def tests(self) -> frozenset[str] | None:
        """The tests that count, if the task lists them."""
        if not self.reward.tests:
            return None
        lines = read_text(self.folder / self.reward.tests, _LIST_MEGABYTES).splitlines()
        return frozenset(filter(None, map(str.strip, lines)))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the starting and held-out files. If it changes, earlier runs are not runs of this task."""
        digest, held_out = sha1(), self.settings.get("held_out", {}).get("path")
        for top in [self.files, *([Path(held_out)] if held_out else [])]:
            for path in sorted(_files_below(top)):
                digest.update(os.fsencode(path.relative_to(top)) + b"\0" + _content_digest(path))
        return digest.hexdigest()


def read_tasks(place: Path, teams: TeamOptions) -> list[LabTask]:
    """The task in the folder `place`, or else those in its subfolders."""
    if (place / TASK_FILE).exists():
        return [read_task(place, teams)]
    if not (found := sorted(path.parent for path in place.glob(f"*/{TASK_FILE}"))):
        lack = f"holds no {TASK_FILE}, nor folders that do" if place.is_dir() else "is not a folder"
        raise UsageError(f"{place} {lack}.", "See docs/lab/studies.md.")
    return [read_task(folder, teams) for folder in found]


def read_task(folder: Path, teams: TeamOptions) -> LabTask:
    folder, path = folder.resolve(), folder / TASK_FILE
    table = read_toml(path)
    with within(path):
        table = respell(Config, table)
        reward = validate(Reward, _with_folder(take_table(table, "reward"), folder, ("reward",)), "reward")
        if beyond := (table.keys() & Config.model_fields.keys()) - _TASK_KEYS:  # Before any file that it names is read.
            raise UsageError(f"a task may not set {listed(sorted(beyond))}.", "Put that in the study.")
    settings = trusted_layer(_with_folder(table, folder, ()), folder, path, teams)
    task = LabTask(one_line(folder.name, 200), folder, settings, reward)
    with within(path):
        if beyond := {f"{key}.disk" for key in ("builds", "outputs") if "disk" in settings.get(key, {})}:
            raise UsageError(f"a task may not set {listed(sorted(beyond))}.", "Put that in the study.")
        for place in ("repo", *settings.get("read", ()), settings.get("held_out", {}).get("path"), reward.tests):
            if place and ("\0" in place or not Path(os.path.realpath(folder / place)).is_relative_to(folder)):
                raise UsageError(
                    f"{one_line(place, 300)} is outside the task's folder.", "Copy it in, or name it in the study."
                )
        if reward.tests and not task.tests:
            raise UsageError(f"{one_line(reward.tests)} lists no tests.")
        if not (folder / "repo").is_dir():
            raise UsageError("there is no folder repo beside it, with the starting files.")
    return task


def require_measurable(task: LabTask, config: Config) -> None:
    if not config.goal.strip() or not (config.is_judged or config.held_out.path):
        raise UsageError("a task needs a goal, and a check, a score or held-out tests.")
    sources = {
        "held-out": config.held_out.path,
        "tests": config.check.command or config.cases.folder,
        "score": config.check.score,
        "passed": config.is_judged,
    }
    if task.reward.by and not sources[task.reward.by]:
        raise UsageError(f"reward.by is {task.reward.by}, and the task has nothing that measures that.")
    worst, best = task.reward.worst, task.reward.best
    if worst is not None and best is not None and (best < worst) != config.check.minimize:
        raise UsageError(
            "reward.best and reward.worst go against check.minimize.", "best is below worst only if it is minimized."
        )


def take_table(table: Table, name: str) -> Table:
    """Take out of `table` the one table that is no setting of a run."""
    for key in table.keys() - Config.model_fields.keys():
        if key.strip().lower() != name and (hint := did_you_mean(key, [name], cutoff=0.75)):
            raise UsageError(f"{one_line(key)} is not a setting.", hint)
    found = [table.pop(key) for key in list(table) if key.strip().lower() == name]
    if len(found) > 1 or not all(isinstance(each, dict) for each in found):
        raise UsageError(f"{name} should be one table, with keys written {name}.KEY = VALUE.")
    return found[0] if found else {}


def commit_folder(repo: Path) -> None:
    """Make `repo` a repository with all its files in one commit, whatever the user's git config says."""
    env = {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in _PERSON.items()}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git(repo, "init", "--quiet", "--template=", "--initial-branch=main", env=env)
    git(repo, "add", "--all", "--force", env=env)
    git(repo, "commit", "--quiet", "--allow-empty", "--message=Start", env=env)


def _with_folder(value: Any, folder: Path, keys: tuple[str, ...]) -> Any:
    """`value` with `{task}` replaced by the folder, which is quoted for the shell except in a path."""
    if isinstance(value, dict):
        return {key: _with_folder(item, folder, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_folder(item, folder, keys) for item in value]
    text = str(folder) if keys in _PATH_KEYS else shlex.quote(str(folder))
    return value.replace("{task}", text) if isinstance(value, str) else value


def _content_digest(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file_digest(file, sha1).digest()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def _files_below(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        yield from (Path(folder, name) for name in names)
