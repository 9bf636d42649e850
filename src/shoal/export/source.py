import json
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

import msgspec

from shoal.core.text import encode
from shoal.journal.events import Event
from shoal.journal.redaction import Redactor
from shoal.stored.stored_run import StoredRun

_LINE_BREAKS = "\x85\u2028\u2029"
"""JSON allows these in a string, but some readers end a line at them."""


class ExportSource:
    """A run's events and the way from them to exported JSON. Every file of one export stops at the same event."""

    def __init__(self, stored: StoredRun, environ: Mapping[str, str]) -> None:
        self.stored = stored
        self.redactor = Redactor.of_run(stored, environ)

    def read(self, *kinds: type[Event], agent: str | None = None) -> Iterator[tuple[int, Event]]:
        return takewhile(lambda row: row[0] <= self.stored.count, self.stored.numbered(*kinds, agent=agent))

    def json(self, value: Any) -> str:
        """One line of JSON with no keys in it, which can be written as UTF-8."""
        try:
            text = msgspec.json.encode(value).decode()
        except UnicodeEncodeError:
            value = json.loads(encode(json.dumps(value, ensure_ascii=False)))
            text = msgspec.json.encode(value).decode()
        # Few values hold a key, and one search of the whole is far quicker than one of each string.
        if self.redactor.text(text) != text:
            text = msgspec.json.encode(self.redactor.value(value)).decode()
        for mark in _LINE_BREAKS:
            if mark in text:
                text = text.replace(mark, f"\\u{ord(mark):04x}")
        return text
