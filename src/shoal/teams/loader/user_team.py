"""A user's own team: from a file, from an installed package, or as an object."""

import re
import sys
from dataclasses import replace
from hashlib import sha256
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType
from typing import Any

from shoal import Crew, Section, Team, UsageError
from shoal.config.loading.user_files import CONFIG_MEGABYTES, read_text
from shoal.teams.loader.errors import blaming, with_own_errors


def checked(team: object, origin: object) -> Team[Any]:
    if not isinstance(team, Team):
        raise UsageError(f"{origin} is not a shoal.Team.")
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", str(team.name)):
        raise UsageError(f"{origin}: a team cannot be named {team.name!r}.", "Use small letters, digits and hyphens.")
    if not (isinstance(team.options, type) and issubclass(team.options, Section)):
        raise UsageError(f"{origin}: the team's options are not a subclass of shoal.Section.")
    if isinstance(team.prompts, str | Path):
        raise UsageError(f"{origin}: the team's prompts are neither texts by name nor a list of folders.")
    return with_own_errors(team)


def from_package(name: str, entry: EntryPoint) -> Team[Any]:
    with blaming(f"Loading the team {name} from {entry.value}"):
        team = entry.load()
    return checked(replace(team, name=name) if isinstance(team, Team) else team, entry.value)


def from_file(path: Path) -> Team[Any]:
    if not path.is_file():
        raise UsageError(f"There is no team file {path}.", "If a run was started with it, put it back there.")
    source = read_text(path, CONFIG_MEGABYTES)
    digest = sha256(source.encode()).hexdigest()
    team = checked(_team_in(_executed(path, source, digest), path), path)

    async def play(crew: Crew, options: Section) -> None:
        if await crew.decide("team-file", digest) != digest:
            text = f"{path} changed while this run was under way. Work under a key that had finished was kept."
            await crew.note("team-file-changed", text)
        await team.play(crew, options)

    return replace(team, play=play)


def _executed(path: Path, source: str, digest: str) -> ModuleType:
    """The module of a team's file. As in an import, one text runs only once; but no __pycache__ is left."""
    name = f"shoal_team_{sha256(bytes(path) + digest.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)  # Dataclasses and pydantic look a class's module up there.
        module.__file__ = str(path)
        try:
            with blaming("Loading the team"):
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _team_in(module: ModuleType, path: Path) -> object:
    teams = {id(value): value for value in vars(module).values() if isinstance(value, Team)}
    if hasattr(module, "TEAM"):
        return module.TEAM
    if len(teams) != 1:
        raise UsageError(f"{path} defines {len(teams) or 'no'} teams.", "Write TEAM = shoal.Team(...) for one.")
    return teams.popitem()[1]
