from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from shoal import Section, Team, UsageError
from shoal.config.loading.validation import did_you_mean
from shoal.config.schema.fields import is_team_file, team_word
from shoal.teams.loader import user_team

_OBJECT = "object:"


class TeamRegistry(Mapping[str, type[Section]]):
    """The teams that the setting `team` can name, and their options' classes. A file's team, once found, has a name."""

    def __init__(self, built_in: Mapping[str, Team[Any]]) -> None:
        self._built_in = built_in
        self._given: dict[str, Team[Any]] = {}
        self._own_options: dict[str, type[Section]] = {}

    def add(self, team: Team[Any]) -> str:
        """Add a team that was given as an object. Returns the value of `team` that stands for it."""
        team = user_team.checked(team, "The team that was given")
        self._given[_OBJECT + team.name], self._own_options[team.name] = team, team.options
        return _OBJECT + team.name

    def find(self, written: str) -> Team[Any]:
        if is_team_file(written):
            team = user_team.from_file(Path(written.strip()).expanduser().absolute())
            self._own_options[team.name] = team.options
            return team
        name = team_word(written)
        if found := self._given.get(name) or self._built_in.get(name):
            return found
        if name in self._installed:
            return user_team.from_package(name, self._installed[name])
        if name.startswith(_OBJECT):
            raise UsageError(
                f"The team {name.removeprefix(_OBJECT)} was given as a Python object, which a run does not store.",
                "Pass it again, as in shoal.resume(run, team=TEAM). A team that is given by its path has no such need.",
            )
        names = [*self._built_in, *self._installed]
        raise UsageError(
            f"There is no team {written!r}.", did_you_mean(name, names) or f"The teams are {', '.join(names)}."
        )

    def __getitem__(self, name: str) -> type[Section]:
        if name in self._own_options:
            return self._own_options[name]
        if is_team_file(name) or name in self._given or name in self._built_in or name in self._installed:
            return self.find(name).options
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._built_in, *self._installed, *self._own_options]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @cached_property
    def _installed(self) -> dict[str, EntryPoint]:
        return {team_word(entry.name): entry for entry in entry_points(group="shoal.teams")}
