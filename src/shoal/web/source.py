"""One run, as the views read it. Nothing here folds the whole journal."""

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import lru_cache
from typing import Any, TypeVar, cast

from shoal.journal.events import Event, Landed, Paused, SessionStarted, Unpaused
from shoal.journal.folds.progress import Progress
from shoal.journal.pauses import USERS_PAUSE
from shoal.journal.reader import JournalReader
from shoal.journal.snapshot import EVENTS_APART, catch_up
from shoal.stored.home import RunFolder
from shoal.stored.review.archive import Archive
from shoal.web.redaction import PageRedactor

E = TypeVar("E", bound=Event)
Document = dict[str, Any]

_LANDINGS_KEPT = 4096


class MissingError(Exception):
    """The run has nothing under that path."""


class Source(JournalReader):
    def __init__(self, run: RunFolder, environ: Mapping[str, str]) -> None:
        super().__init__(run.journal)
        self.run, self.lock, self._environ = run, threading.Lock(), environ
        self._fold = self.progress = Progress()
        self._seen: tuple[int, bool] | None = None
        self._numbers: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)
        self._archive: Archive | None = None
        self.landed = lru_cache(_LANDINGS_KEPT)(lambda number: self.event(number, Landed))
        self._read: defaultdict[type, list[Any]] = defaultdict(list)
        self._placed = 0
        self._stretches: list[tuple[float, float, bool]] = []
        """When each began, the working seconds before it, and whether the run's clock goes in it."""
        self.redactor = PageRedactor((), environ)

    def pulse(self) -> tuple[int, bool]:
        """It changes whenever anything does."""
        is_running = self.run.is_running()  # Asked first: a run that ends in between must not look interrupted.
        return self.query("SELECT max(number) FROM events")[0][0] or 0, is_running

    def refresh(self) -> None:
        if (pulse := self.pulse()) == self._seen:
            return
        if not self._seen or pulse[0] - self._fold.events > 2 * EVENTS_APART:
            self._fold = catch_up(self)
        event: Event
        for _, event in self.numbered(after=self._fold.events):
            self._fold.apply(event)
        # A killed run is closed only in a copy, since it may be resumed.
        is_killed = not pulse[1] and not self._fold.ending
        self.progress = deepcopy(self._fold).seen_from_outside(False) if is_killed else self._fold
        self._seen, self._archive = pulse, None
        self._follow_sessions()

    def archive(self) -> AbstractContextManager[Archive]:
        """It sees the run at one moment, and would keep a live journal's log from being emptied if it stayed open."""
        if self._seen and self._seen[1]:
            return Archive(self.run)
        self._archive = self._archive or Archive(self.run)
        return nullcontext(self._archive)

    def query(self, sql: str, *values: object) -> list[Any]:
        return self._database.execute(sql, values).fetchall()

    def numbers(self, *kinds: type[Event], agent: str | None = None) -> Sequence[int]:
        """Of the events of these kinds, from an index."""
        known, names = self._numbers[agent, *kinds], [kind.__name__ for kind in kinds]
        among = f"kind IN ({', '.join('?' * len(names))})"
        where, values = (among, names) if agent is None else (f"agent = ? AND +{among}", [agent, *names])
        sql = f"SELECT number FROM events WHERE number > ? AND {where} ORDER BY number"
        known += [number for (number,) in self.query(sql, known[-1] if known else 0, *values)]
        return known

    def event(self, number: int, kind: type[E]) -> E:
        if not (text := self.stored(number)) or not isinstance(event := self._load(text), kind):
            raise MissingError
        return event

    def every(self, kind: type[E]) -> Sequence[E]:
        """Each is decoded only once, so this is for kinds that are few."""
        known = self._read[kind]
        known += [self.event(number, kind) for number in self.numbers(kind)[len(known) :]]
        return cast(list[E], known)

    def newest(self, kind: type[E], most: int) -> Iterator[E]:
        return (self.event(number, kind) for number in reversed(self.numbers(kind)[-most:]))

    def elapsed(self, time: float) -> float:
        """The run's working seconds at a moment. The user's pauses and the time between sessions do not count."""
        if not self._stretches:
            return 0.0
        began, before, goes = self._stretches[max(0, bisect_right(self._stretches, (time, float("inf"))) - 1)]
        return round(before + (max(0.0, time - began) if goes else 0.0), 2)

    def _follow_sessions(self) -> None:
        for number in self.numbers(SessionStarted, Paused, Unpaused)[self._placed :]:
            event = self.event(number, Event)
            if isinstance(event, SessionStarted):
                before = self.elapsed(self.event(number - 1, Event).time) if self._stretches else 0.0
                self._stretches.append((event.time, before, True))
                self.redactor = PageRedactor.of_run(self, self._environ)
            elif event.key == USERS_PAUSE:
                self._stretches.append((event.time, self.elapsed(event.time), isinstance(event, Unpaused)))
            self._placed += 1


def page_of(numbers: Sequence[int], page: str, size: int) -> Sequence[int]:
    """Pages count from 0, the oldest, so that a page stays the same as the run goes on."""
    return numbers[(start := whole(page) * size) : start + size]


def pages(count: int, size: int) -> int:
    return max(1, -(-count // size))


def whole(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise MissingError
    return int(text)
