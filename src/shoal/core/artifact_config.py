"""The settings of scoring in two stages. docs/judge.md describes each key."""

from shoal.core.fields import Section, Strings


class ArtifactConfig(Section):
    command: str | None = None
    paths: Strings = []
