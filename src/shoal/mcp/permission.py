"""Which models a caller may spend on. It can write the repository's shoal.toml, so that file names none for it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shoal.config.loading.settings import Flags, load_config, with_defaults
from shoal.config.loading.validation import validate
from shoal.config.schema.fields import is_team_file
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.mechanisms.registry import system_roles
from shoal.models.catalog import LOCAL
from shoal.run.plan import Plan
from shoal.run.start.uncommitted import private_files
from shoal.run.team_api import Team
from shoal.teams import find_team, team_options


def users_config(file: Path | None, budget: object, environ: Mapping[str, str]) -> Config:
    """The user's own config, `--config` and `--budget`, with no repository's file among them."""
    return load_config(Path(os.devnull), "", Flags({"budget": budget}, config_file=file), environ, team_options())


def refuse_team_file(team: str) -> None:
    if is_team_file(team):
        raise UsageError(
            f"{one_line(team, 200)} is a team's file, which is code that runs outside the sandbox.",
            "Ask the user to name it as `team` in the --config of `shoal mcp`, or to run this from a terminal.",
        )


def refuse_private_files(root: Path, subfolder: str, include: Sequence[str]) -> None:
    """Refuse secrets and ignored files, which only the user can send to a model."""
    if private := private_files(root, subfolder, include):
        raise UsageError(
            f"include names files that look like secrets, or that git ignores: {listed(private)}.",
            "Ask the user to run this from a terminal, with --include for each.",
        )


def permitted_plan(config: Config, users: Config, environ: Mapping[str, str]) -> Plan:
    if config.team != users.team:
        refuse_team_file(config.team)
    team = find_team(config.team)
    named = {*users.models, *_models_of_roles(users, team)}
    for name in _models_of_roles(config, team):
        meant = config.models[name].id if name in config.models else name
        # PROGRAM:NAME reaches a table under [models] too.
        tables = {name, meant.partition(":")[2]} & (config.models.keys() - users.models.keys())
        is_named = name in named and all(config.models[table].id == table for table in tables)
        if not is_named and not meant.startswith(f"{LOCAL}:"):
            raise UsageError(
                f"The run would use {one_line(meant, 80)}, which the user's own config does not name.",
                "Ask the user to name it there or in the --config of `shoal mcp`, or to run this from a terminal.",
            )
    return Plan(config, team, environ)


def _models_of_roles(config: Config, team: Team[Any]) -> list[str]:
    """Every model that a role could use. A team's options and the review's lenses can name some too."""
    config = with_defaults(config, team.settings)
    options = team.settle(validate(team.options, config.teams.get(team.name, {}), f"teams.{team.name}"), config.agents)
    roles = (*team.roles(options), *system_roles(config))
    return [*config.roles.values(), *(role.model for role in roles if role.model)]
