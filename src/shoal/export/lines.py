"""The journal as JSON Lines."""

from pathlib import Path
from typing import Any

import msgspec

from shoal.export.folder import replacing
from shoal.export.source import ExportSource
from shoal.journal.events import CallReturned, Event, Replied, SessionStarted

FILE = "events.jsonl"


def write_events(source: ExportSource, out: Path) -> None:
    with replacing(out, [FILE], _is_ours) as draft, (draft / FILE).open("w", encoding="utf-8") as file:
        for number, event in source.read():
            file.write(source.json(event_line(source, number, event)) + "\n")


def event_line(source: ExportSource, number: int, event: Event) -> dict[str, Any]:
    """An event as an exported line. Its own fields are kept apart, since some events have a `number` of their own."""
    data = msgspec.to_builtins(event)
    if isinstance(event, Replied):
        data["reply"].pop("opaque", None)
    elif isinstance(event, CallReturned) and event.images:  # No redaction could find a key in one.
        data["images"] = [{"media_type": each.media_type, "bytes": len(each.data)} for each in event.images]
    elif isinstance(event, SessionStarted):
        data["config"] = source.redactor.config(event.config)
        data["given"] = event.given and source.redactor.config(event.given)
    common = {"number": number, "kind": data["kind"], "time": event.time, "agent": event.agent, "key": event.key}
    for name in ("kind", "time", "agent", "key"):
        data.pop(name, None)
    return common | {"data": data}


def _is_ours(name: str, head: bytes) -> bool:
    return name == FILE and head.startswith(b'{"number":1,"kind":"RunCreated","time":')
