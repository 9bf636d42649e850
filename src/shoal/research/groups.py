from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import islice

from shoal.core.record import RESULT, SETUP, VERIFICATION, Listing, Record, Survey
from shoal.core.work import TaskSpec
from shoal.journal import events as e
from shoal.research.recorder import JUDGE, is_gain

KINDS = (e.Published, e.DirectionTaken)
_BEST_KEPT, _BEST_SHOWN, _RECENT_SHOWN, _BROADCASTS_SHOWN, _DIRECTIONS_SHOWN = 20, 3, 8, 3, 32


@dataclass
class _Group:
    best: list[Listing] = field(default_factory=list)
    recent: deque[Listing] = field(default_factory=lambda: deque(maxlen=_RECENT_SHOWN))
    directions: dict[str, str] = field(default_factory=dict)
    records: int = 0
    gains: int = 0
    broadcasts: int = 0


@dataclass
class _Member:
    best: list[Listing] = field(default_factory=list)
    directions: list[str] = field(default_factory=list)
    misses: int = 0
    published: int = 0


class Groups:
    """Who in a run has found what, and who may know of it, as a fold over the run's events."""

    def __init__(self) -> None:
        self.best: list[Listing] = []
        self._groups: defaultdict[str, _Group] = defaultdict(_Group)
        self._members: defaultdict[str, _Member] = defaultdict(_Member)
        self._records: dict[str, Record] = {}
        self._broadcasts: dict[str, Listing] = {}
        """Each group's latest broadcast."""
        self._shared: set[str] = set()

    def hear(self, event: e.Event) -> None:
        if isinstance(event, e.DirectionTaken):
            self._groups[event.group].directions[event.agent] = event.text
            self._members[event.agent].directions.append(event.text)
            self._members[event.agent].misses = 0
        elif isinstance(event, e.Published) and event.record.evaluator:
            self._take(Listing(event.id, event.record), event.broadcast)

    def can_see(self, spec: TaskSpec, listing: Listing, inherited: Listing) -> bool:
        if not spec.group or listing.record.kind == SETUP:
            return True
        is_own = listing.id in self._records and listing.record.group == spec.group
        return is_own or (not spec.apart and (listing.id in self._shared or listing.id == inherited.id))

    def survey(self, spec: TaskSpec, start: Listing) -> Survey:
        group, member = self._groups[spec.group], self._members[spec.agent]
        return Survey(
            start=start,
            best=group.best[:_BEST_SHOWN],
            recent=list(group.recent),
            own_best=member.best[0] if member.best else None,
            broadcasts=[] if spec.apart else self._broadcasts_for(spec.group),
            directions=dict(islice(reversed(group.directions.items()), _DIRECTIONS_SHOWN)),
            past_directions=member.directions[-_RECENT_SHOWN:],
            misses=member.misses,
            published=member.published,
            gains=group.gains,
        )

    def since(self, group: str, seen: int) -> tuple[list[Listing], int]:
        """Some of the group's records after the first `seen`, and how many it has now."""
        found = self._groups[group]
        return list(found.recent)[-(found.records - seen) :] if found.records > seen else [], found.records

    def _take(self, listing: Listing, broadcast: bool) -> None:
        record, member, group = listing.record, self._members[listing.record.author], self._groups[listing.record.group]
        self._records[listing.id] = record
        member.published += 1
        if record.author != JUDGE:
            group.recent.append(listing)
            group.records += 1
        if broadcast:
            self._broadcasts[record.group] = listing
            group.broadcasts += 1
            self._shared.update((listing.id, *record.parents))
        if record.kind == RESULT:
            member.misses = 0 if _ranks_first(member.best, listing) else member.misses + 1
            group.gains += _ranks_first(group.best, listing)
            _ranks_first(self.best, listing)
            group.directions.setdefault(record.author, record.text)
        is_refuted = record.kind == VERIFICATION and record.finding == "failed"
        if is_refuted and (target := self._records.get(record.parents[0])):
            for ranking in (self.best, self._groups[target.group].best, self._members[target.author].best):
                ranking[:] = [each for each in ranking if each.id != record.parents[0]]

    def _broadcasts_for(self, group: str) -> list[Listing]:
        """The leading group's broadcast, and some of the next groups', which change from one round to another."""
        others = sorted(self._broadcasts.keys() - {group}, key=lambda name: (name < group, name))
        turn = self._groups[group].broadcasts * (_BROADCASTS_SHOWN - 1) % max(1, len(others))
        leader = [each.record.group for each in self.best[:1] if each.record.group in others]
        chosen = list(dict.fromkeys([*leader, *others[turn:], *others[:turn]]))[:_BROADCASTS_SHOWN]
        return [self._broadcasts[name] for name in chosen]


def _ranks_first(ranking: list[Listing], new: Listing) -> bool:
    """Put a passing result in its place. Whether it is a gain over all the others."""
    if not new.record.passed:
        return False
    is_best = not ranking or is_gain(new.record, ranking[0].record)
    ranking.append(new)
    ranking.sort(key=lambda each: (each.record.score or 0) * (1 if new.record.minimize else -1))
    del ranking[_BEST_KEPT:]
    return is_best
