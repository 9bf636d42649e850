from msgspec import Struct


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="kind", tag=True):
    """Something that happened in a run. A subclass's name is its stored tag."""

    time: float = 0.0
    """Seconds since the epoch, set by the journal."""
    agent: str = ""
    key: str = ""
    """The step that caused the event. A step that is repeated after a crash finds its result by this."""
