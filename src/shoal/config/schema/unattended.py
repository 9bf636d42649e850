"""The settings for a run that nobody watches. docs/guides/watching.md describes each key."""

from shoal.config.schema.fields import Seconds, Section


class HooksConfig(Section):
    """The table `[hooks]`: commands that tell the user of a pause or the end."""

    on_pause: str | None = None
    on_end: str | None = None
    timeout: Seconds = 60


class StallConfig(Section):
    """The table `[stall]`: when a run counts as making no progress."""

    after: Seconds = 3600
    stop: bool = False
