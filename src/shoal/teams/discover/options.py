"""What can vary in a team of explorers, and how they fall into groups."""

from collections.abc import Iterator
from itertools import cycle
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from shoal import Count, Section

_Size = Annotated[int, Field(gt=0, le=32)]


class GroupOptions(Section):
    """An entry of `teams.discover.groups`."""

    variant: Annotated[str, Field(max_length=20_000)] = ""
    size: _Size | None = None


def _tables(value: object) -> object:
    items = [value] if isinstance(value, str) else value
    return (
        [{"variant": each} if isinstance(each, str) else each for each in items] if isinstance(items, list) else value
    )


class Options(Section):
    """The table `[teams.discover]`."""

    communication: bool = Field(True, description="Off, each explorer sees only its own work, which gives Best@n.")
    rounds: Count = Field(3, description="Each explorer has a turn in each. Between them, groups exchange reports.")
    plateau: Count = Field(3, description="Results without a gain after which an explorer must change direction.")
    group_size: _Size = Field(16, description="Past this many explorers, they form groups that talk only inside.")
    groups: Annotated[list[GroupOptions], BeforeValidator(_tables)] = Field(
        [], description="Each group's variant of the problem, and perhaps its size. The list is gone round as needed."
    )


class ExplorerGroup(NamedTuple):
    """The explorers that share their findings with each other."""

    name: str
    variant: str
    members: list[str]


def form_groups(options: Options, agents: int) -> Iterator[ExplorerGroup]:
    """The groups of explorers. Unless sizes are given, every variant gets one, and they are as even as can be."""
    kinds, placed = options.groups or [GroupOptions()], 0
    wanted = max(len(kinds), -(-agents // options.group_size))
    for number, kind in enumerate(cycle(kinds)):
        if placed == agents:
            return
        even = min(options.group_size, -(-(agents - placed) // max(1, wanted - number)))
        size = min(kind.size or even, agents - placed)
        yield ExplorerGroup(f"group-{number + 1}", kind.variant, [f"explorer-{placed + n + 1}" for n in range(size)])
        placed += size
