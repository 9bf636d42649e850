"""Choosing what to build on. docs/reference/memory.md gives the reasons for these numbers."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from heapq import nlargest
from math import log, sqrt
from typing import NamedTuple

from shoal.core.record import Analysis, Listing, Slot
from shoal.memory.clusters import Idea

RECENT = 40
_LEAST_C, _MOST_C, _D = 10, 30, 1
_BUNCHED = 0.05
"""A score is near the best if it lacks no more than this share of the gain so far."""
_A_SLOT, _EXPLOITABLE = 3, 10
_MOST_NOVEL_EFFORT = 2
_ALONE = Idea(-1, 1, 0)


class Candidate(NamedTuple):
    """A record that new work could build on."""

    id: str
    time: int
    merit: float
    follow_ons: int


def choose(analysis: Analysis, turn: int) -> tuple[Slot, Listing] | None:
    """What the `turn`th piece of work should build on. None if there is nothing."""
    slots = [slot for slot, offered in analysis.slots.items() if offered]
    if analysis.monoculture:
        slots = [slot for slot in slots if slot != "exploit"] or slots
    if not slots:
        return None
    lap, place = divmod(turn, len(slots))
    offered = analysis.slots[slots[place]]
    return slots[place], offered[lap % len(offered)]


def utility(quality: float, c: float, all_work: int, follow_ons: int, near_duplicates: int) -> float:
    return 100 * quality + c * sqrt(log(all_work + 1) / (follow_ons + 1)) + 100 * _D / sqrt(1 + near_duplicates)


def exploration(merits: Sequence[float]) -> float:
    """C, which rises with the share of recent scores that are bunched near the best. `merits` are oldest first."""
    best, recent = max(merits), merits[-RECENT:]
    bunched = sum(best - merit <= _BUNCHED * (best - merits[0]) for merit in recent)
    return _LEAST_C + (_MOST_C - _LEAST_C) * bunched / RECENT


def fill_slots(
    candidates: Sequence[Candidate], ideas: Mapping[str, Idea], all_work: int, crowded: int | None
) -> dict[Slot, list[str]]:
    """The ids for each slot, none twice. `candidates` are oldest first, and `crowded` is a monoculture's cluster."""
    if not candidates:
        return {}
    merits = [each.merit for each in candidates]
    c, ranked, worth = exploration(merits), sorted(merits), {}
    for oid, _, merit, follow_ons in candidates:
        quality = (bisect_left(ranked, merit) + bisect_right(ranked, merit)) / 2 / len(ranked)
        worth[oid] = utility(quality, c, all_work, follow_ons, ideas.get(oid, _ALONE).near_duplicates)
    leader, *runners_up = (each.id for each in nlargest(_EXPLOITABLE, candidates, lambda each: each.merit))
    # While there are few candidates, most are left for the other slots.
    exploit = [leader, *nlargest(min(_A_SLOT - 1, len(ranked) // _EXPLOITABLE), runners_up, worth.__getitem__)]

    known: list[str] = []
    novel: list[str] = []
    last_resort: list[str] = []
    seen, worked = set(), (ideas.get(leader, _ALONE).cluster, crowded)
    for each in sorted(candidates, key=lambda each: -worth[each.id]):
        idea = ideas.get(each.id)
        if idea and idea.cluster not in seen and each.id not in exploit:
            seen.add(idea.cluster)
            is_novel = idea.size + each.follow_ons <= _MOST_NOVEL_EFFORT
            (last_resort if idea.cluster in worked else novel if is_novel else known).append(each.id)
    return {"exploit": exploit, "explore known": (known + last_resort)[:_A_SLOT], "explore novel": novel[:_A_SLOT]}
