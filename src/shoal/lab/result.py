"""The results of a study's runs. Statistics and reports are drawn from these alone."""

from dataclasses import dataclass, field
from typing import NamedTuple

NOT_RUN, REFUSED = "not run", "refused"
"""Statuses beyond a run's own: it has not had its turn, or it could not start."""


class Point(NamedTuple):
    """The reward that the run had reached, and what it had used by then."""

    reward: float
    usd: float | None
    tokens: int
    seconds: float


@dataclass(frozen=True)
class RunResult:
    """The measurements of one run."""

    arm: str
    task: str
    repeat: int
    status: str
    reason: str = ""
    folder: str = ""
    """The folder with the run's `repo`, and the `home` that holds its journal."""
    reward: float | None = None
    """The reward, or None until the run has ended. A crashed run has that of what it delivered, or 0."""
    usd: float | None = None
    """The cost, or None if any call's cost is unknown."""
    tokens: int = 0
    seconds: float = 0.0
    curve: list[Point] = field(default_factory=list)
    behaviour: dict[str, float] = field(default_factory=dict)
    agents: int = 0
    """How many agents the team gave a task."""


@dataclass(frozen=True)
class ArmFacts:
    """The facts about an arm that the report shows."""

    name: str
    family: str
    """The name that the arms of one sweep share."""
    team: str
    size: int
    swept: dict[str, object]
    models: dict[str, str]
    """The models by role, as the study names them."""


@dataclass(frozen=True)
class Outcome:
    """The results of a whole study, with its limits and arms."""

    title: str
    baseline: str
    matched: dict[str, float]
    """The limits that every run was given: `budget`, `tokens`, `time`."""
    cap: float | None
    spent: float
    arms: list[ArmFacts]
    results: list[RunResult]
