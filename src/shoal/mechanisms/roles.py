"""What the mechanisms add to a team: their own roles, and tools for the team's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shoal.agents.tools.base import Role, Tool
from shoal.config.schema.run import Config
from shoal.core.work import MERGER, RECONCILER, REVIEWER, SPLITTER
from shoal.mechanisms.peer_tools import BOARD_TOOLS, CHECK, CLAIM_TOOLS
from shoal.mechanisms.review.mechanism import role_of
from shoal.mechanisms.tools import BREAK, DECIDE, DISPUTE, FLAG

PROMPTS = Path(__file__).parent / "prompts"


def equipped(roles: Sequence[Role], config: Config) -> list[Role]:
    return [replace(role, tools=[*role.tools, *_tools(role, role is roles[0], config)]) for role in roles]


def engine_roles(config: Config) -> list[Role]:
    """Those of a mechanism that is off too: a run that is resumed without it still ends the tasks that it began."""
    lenses = {REVIEWER: None} | {role_of(name, lens): lens.model for name, lens in config.review.lenses.items()}
    check = [CHECK] if config.is_judged else []
    return [
        Role(MERGER, "merger", check),
        Role(RECONCILER, "reconciler", lands_only_docs=True),
        Role(SPLITTER, "splitter", check),
        *(Role(name, "reviewer", model=model) for name, model in lenses.items()),
    ]


def roles_in_use(config: Config) -> set[str]:
    switches = {MERGER: True, RECONCILER: config.decisions.enabled, SPLITTER: config.megafiles.enabled}
    return {role for role, is_on in switches.items() if is_on} | {
        role_of(*each) for each in config.review.in_use.items()
    }


def _tools(role: Role, decides: bool, config: Config) -> list[Tool[Any]]:
    offered: list[tuple[Tool[Any], bool]] = [
        (CHECK, config.is_judged),
        *((tool, config.claims.enabled) for tool in CLAIM_TOOLS),
        *((tool, config.board.enabled) for tool in BOARD_TOOLS),
        (DECIDE, config.decisions.enabled and decides),
        (DISPUTE, config.decisions.enabled),
        (FLAG, config.megafiles.enabled),
        (BREAK, config.breakage.enabled and not role.lands_only_docs),
    ]
    return [tool for tool, is_on in offered if is_on]
