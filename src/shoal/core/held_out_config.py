"""The settings of held-out checks. docs/held-out.md describes each key."""

from shoal.core.fields import Seconds, Section


class HeldOutConfig(Section):
    path: str | None = None
    command: str | None = None
    score: str | None = None
    every: Seconds = 600
