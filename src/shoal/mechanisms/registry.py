"""Finding the mechanisms, and asking those of a run together."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from shoal import mechanisms
from shoal.agents.tools.base import Role
from shoal.config.schema.run import Config
from shoal.core.work import MERGER
from shoal.mechanisms.base import Mechanism, MergedSubmission
from shoal.mechanisms.context import MechanismContext

T = TypeVar("T")

FOLDER = Path(__file__).parent


def kinds() -> list[type[Mechanism]]:
    """Every mechanism that a module of this package defines."""
    found: dict[type[Mechanism], None] = {}
    for each in pkgutil.walk_packages(mechanisms.__path__, f"{mechanisms.__name__}."):
        classes = (value for value in vars(importlib.import_module(each.name)).values() if isinstance(value, type))
        found |= {kind: None for kind in classes if issubclass(kind, Mechanism) and kind is not Mechanism}
    return sorted(found, key=lambda kind: kind.order)


def prompt_folders() -> list[Path]:
    return [FOLDER, *sorted(FOLDER.glob("*/prompts"))]


def instructions() -> list[str]:
    """The names of the templates that the mechanisms add to every system prompt."""
    return [str(path.relative_to(FOLDER)) for path in sorted(FOLDER.glob("*/instructions.md"))]


def equipped(roles: Sequence[Role], config: Config) -> list[Role]:
    """A team's roles, with the mechanisms' tools."""
    offered = ([tool for kind in kinds() for tool in kind.tools(config, role, role is roles[0])] for role in roles)
    return [replace(role, tools=[*role.tools, *tools]) for role, tools in zip(roles, offered, strict=True)]


def system_roles(config: Config, in_use_only: bool = False) -> list[Role]:
    """The merger and the mechanisms' roles. A run that is resumed without a mechanism still ends its tasks."""
    roles = {MERGER: Role(MERGER, "merger")}
    for kind in kinds():
        roles |= {role.name: role for role, is_used in kind.roles(config) if is_used or not in_use_only}
    return list(roles.values())


class Mechanisms:
    """The mechanisms of one run, in order."""

    def __init__(self, context: MechanismContext) -> None:
        for kind in kinds():
            if kind.is_needed(context):
                context.mechanisms[kind] = mechanism = kind(context)
                context.task_tree.on_closed.append(mechanism.closed)
        self._all: list[Mechanism] = list(context.mechanisms.values())

    def __iter__(self) -> Iterator[Mechanism]:
        return iter(self._all)

    def first(self, ask: Callable[[Mechanism], T]) -> T | None:
        """The first answer that is not empty. Later mechanisms are not asked."""
        return next(filter(None, map(ask, self._all)), None)

    def check_merged(self, merged: MergedSubmission) -> str:
        return self.first(lambda each: each.check_merged(merged)) or ""
