"""The settings for a run that nobody watches. docs/guides/watching.md describes each key."""

from shoal.config.schema.fields import Seconds, Section


class HooksConfig(Section):
    on_pause: str | None = None
    on_end: str | None = None
    timeout: Seconds = 60


class StallConfig(Section):
    after: Seconds = 3600
    stop: bool = False
