"""Events of the mechanisms that keep a large team's work coherent."""

from typing import Literal

from shoal.journal.events.base import Event


class Licensed(Event):
    """The landing `key` went past the gate, for a reason that `agent` left in `paths`."""

    task: str
    reason: str
    paths: list[str]


class DecisionChanged(Event):
    """A design decision changed: `key` is its id, and `agent` is who landed the change."""

    what: Literal["made", "changed", "removed"]
    question: str
    owner: str
    """The agent at the top of the subtree that owns it. Empty for the team as a whole."""


class Reviewed(Event):
    """A review through one lens has ended."""

    lens: str
    usable: bool
    """Whether the reviewer gave findings, or said that there are none."""


class Found(Event):
    """A review's finding. A later event with the same `key` takes its place."""

    task: str
    """The task in whose work it is."""
    path: str
    line: int
    text: str
    lenses: list[str]
    fix: str = ""
    """The task that was opened for it."""


class Measured(Event):
    """The lines of source that the landing `key` added and removed. A line that only moved is neither."""

    added: int
    removed: int
