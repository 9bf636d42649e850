"""Reading a study's file. docs/lab/studies.md describes each key."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from shoal.config.loading.layers import TeamOptions, trusted_layer
from shoal.config.loading.settings import Flags, flag_layers, user_layer
from shoal.config.loading.tables import merged, nested, undotted
from shoal.config.loading.user_files import read_toml
from shoal.config.loading.validation import Table, did_you_mean, dotted, rekeyed, validate, within
from shoal.config.schema.fields import Count, Dollars, Seconds, Section, Strings
from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.lab.ready import FOLDER, TIERS
from shoal.lab.task import LabTask, read_tasks, take_table
from shoal.teams import team_options

MOST_ARMS, MOST_RUNS = 500, 100_000


class EqualLimits(Section):
    """The limits that every run gets, so that arms are compared at equal cost."""

    budget: Dollars | None = None
    tokens: Count | None = None
    time: Seconds | None = None


class _File(Section):
    title: str = ""
    tasks: Strings = []  # noqa: RUF012
    repeats: Count = 1
    parallel: Count = 2
    budget: Dollars | None = None
    baseline: str = ""
    each: EqualLimits = EqualLimits()
    settings: dict[str, Any] = {}  # noqa: RUF012
    arms: dict[str, dict[str, Any]] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Arm:
    """One team with its settings, to be compared with the others."""

    name: str
    family: str
    """The table that it comes from. Without a sweep, that is its name."""
    swept: Mapping[str, Any]
    settings: Table


@dataclass(frozen=True)
class Study:
    """A study's file, with the user's config and the command line applied."""

    path: Path
    title: str
    tasks: list[LabTask]
    arms: list[Arm]
    repeats: int
    parallel: int
    budget: float | None
    baseline: str
    each: EqualLimits
    user: Table
    common: Table
    flags: Table
    tiers: Mapping[str, str]
    """The models that the command line names as strong, middling or cheap."""

    @property
    def identity(self) -> str:
        """The name under which its runs are kept. A ready study's does not depend on where Shoal is installed."""
        return f"ready:{self.path.stem}" if self.path.parent == FOLDER.resolve() else str(self.path)

    def settings(self, arm: Arm, task: LabTask) -> Table:
        matched = {"budget": self.each.budget, "time": self.each.time}
        above: Table = {key: value for key, value in matched.items() if value is not None}
        above |= {"limits": {"tokens": self.each.tokens}} if self.each.tokens else {}
        layers = [self.common, task.settings, self.flags, arm.settings, above]
        # The user's hooks are for whole runs, and a role of theirs would beat the default that the study names.
        unwanted = ("hooks", "roles") if "default" in merged(*layers).get("roles", {}) else ("hooks",)
        layers.insert(0, {key: value for key, value in self.user.items() if key not in unwanted})
        table = dict(merged(*layers))
        for key in ("read", "hide"):  # The task's paths and the study's add up.
            if key in table:
                lists = ([paths] if isinstance(paths := layer.get(key, []), str) else paths for layer in layers)
                table[key] = list(dict.fromkeys(path for paths in lists for path in paths))
        models = table.get("models", {})
        return table | {"models": models | {tier: models.get(name, {"id": name}) for tier, name in self.tiers.items()}}


def read_study(path: Path, overrides: Mapping[str, object], flags: Flags, environ: Mapping[str, str]) -> Study:
    """The study at `path`. `overrides` are keys of the file, from the command line; `flags` apply to every run."""
    path, teams, table = path.resolve(), team_options(), read_toml(path)
    with within(path):
        file = validate(_File, table, "")
    given = {key: value for key, value in overrides.items() if value is not None and value != []}
    common = merged({}, *flag_layers(flags, teams))
    tiers = {tier: common["roles"].pop(tier) for tier in TIERS if tier in common.get("roles", {})}
    limits = {"budget": common.get("budget"), "time": common.get("time"), "tokens": _tokens(common)}
    with within("On the command line"):
        each = file.each.model_dump() | {key: value for key, value in limits.items() if value is not None}
        file = validate(_File, file.model_dump() | given | {"each": each}, "")
    origin = Path() if "tasks" in given else path.parent
    arms = [arm for name, settings in file.arms.items() for arm in _arms(name, settings, path, teams)]
    tasks = [task for place in file.tasks for task in read_tasks(origin / os.path.expanduser(place), teams)]
    with within(path.stem if path.parent == FOLDER.resolve() else path):
        _require_sound(file, arms, tasks)
    study = Study(
        path=path,
        title=one_line(file.title or path.stem, 200),
        tasks=tasks,
        arms=arms,
        repeats=file.repeats,
        parallel=file.parallel,
        budget=file.budget,
        baseline=_baseline(file.baseline, arms, path),
        each=file.each,
        user=user_layer(environ, teams),
        common=trusted_layer(undotted(file.settings), path.parent, f"{path}, [settings]", teams),
        flags=common,
        tiers=tiers,
    )
    _require_known_teams(study, teams)
    return study


def _require_known_teams(study: Study, teams: TeamOptions) -> None:
    """Refuse options that no team reads, which would make arms differ only in name. All teams are loaded by now."""
    for arm in study.arms:
        for name in arm.settings.get("teams", {}):
            if name not in teams:
                raise UsageError(
                    f"{study.path}: the arm {arm.name} sets {dotted(('teams', name))}, and there is no such team.",
                    f"The teams are {listed(teams, 30)}.",
                )


def _tokens(settings: Table) -> object:
    return settings.get("limits", {}).get("tokens")


def _arms(name: str, table: Table, path: Path, teams: TeamOptions) -> Iterator[Arm]:
    where, table = f"{path}, [{dotted(('arms', name))}]", undotted(table)
    with within(where):
        axes = dict(_axes(undotted(take_table(table, "sweep")), ()))
        if math.prod(map(len, axes.values())) > MOST_ARMS:
            raise UsageError(f"its sweep has more than the limit of {MOST_ARMS} arms.")
    own = trusted_layer(table, path.parent, where, teams)
    is_short = len({keys[-1] for keys in axes}) == len(axes)
    for values in product(*axes.values()):
        layers = [trusted_layer(table, path.parent, where, teams) for table in map(nested, axes, values)]
        point = list(zip(map(_spelling, layers, axes), values, strict=True))
        with within(where):
            swept = rekeyed(((".".join(keys), value) for keys, value in point), "sweep")
        labels = (f"{_label(keys, is_short)}={_shown(value)}" for keys, value in point)
        yield Arm(one_line(" ".join([name, *labels]), 200), name, swept, merged(own, *layers))


def _axes(table: object, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    if isinstance(table, list) and table and above:
        yield above, table
    elif isinstance(table, dict):
        for key, value in table.items():
            yield from _axes(value, (*above, key))
    else:
        raise UsageError(f"{dotted(('sweep', *above))} has no list of values.", "Write sweep.agents = [2, 4, 8].")


def _spelling(layer: Table, keys: tuple[str, ...]) -> tuple[str, ...]:
    """`keys` as the checked `layer`, which holds nothing else, spells them."""
    key = next(iter(layer))
    return (key, *_spelling(layer[key], keys[1:])) if keys[1:] else (key,)


def _label(keys: tuple[str, ...], is_short: bool) -> str:
    return keys[-1] if is_short and keys[-1] != "enabled" else ".".join(keys).removesuffix(".enabled")


def _shown(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(_shown, value))
    if isinstance(value, dict):
        return ",".join(f"{key}:{_shown(item)}" for key, item in value.items())
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _require_sound(file: _File, arms: list[Arm], tasks: list[LabTask]) -> None:
    if not arms:
        raise UsageError("it has no arms.", 'Add a table such as [arms.solo], with team = "solo".')
    if not tasks:
        raise UsageError("it has no tasks.", "Name their folder as tasks, or with --tasks.")
    for kind, names in (("arms", [arm.name for arm in arms]), ("tasks", [task.name for task in tasks])):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise UsageError(f"two {kind} are named {twice[0]}.")
    if len(arms) > MOST_ARMS or len(arms) * len(tasks) * file.repeats > MOST_RUNS:
        raise UsageError(f"it is past the limits of {MOST_ARMS} arms and {MOST_RUNS:,} runs.")
    for arm in arms:
        own = {**arm.settings, "tokens": _tokens(arm.settings)}
        if both := [key for key, value in file.each if value is not None and own.get(key) is not None]:
            raise UsageError(f"both [each], or --set, and the arm {arm.name} set {listed(both)}.", "Keep one of them.")


def _baseline(written: str, arms: list[Arm], path: Path) -> str:
    names = {arm.name.lower(): arm.name for arm in reversed(arms)}
    if name := names.get(" ".join(written.lower().split()) or arms[0].name.lower()):
        return name
    hint = did_you_mean(written, names) or f"The arms are {listed((arm.name for arm in arms), 20)}."
    raise UsageError(f"{path}: the baseline {one_line(written)} is not an arm.", hint)
