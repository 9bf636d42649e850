"""One thing that is known. It is stored in the memory, so a field may only be added, with a default."""

from msgspec import Struct


class Record(Struct, frozen=True, omit_defaults=True):
    kind: str
    text: str
    """A line or two."""
    author: str
    run: str
    time: int
    detail: str = ""
    parents: tuple[str, ...] = ()
    """The ids of the records that it builds on."""
