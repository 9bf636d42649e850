"""The settings of cases (docs/cases.md), and of the reference program (docs/reference.md)."""

from shoal.config.schema.fields import Folder, Seconds, Section, Strings


class CasesConfig(Section):
    folder: Folder | None = None
    build: str | None = None
    program: str | None = None
    timeout: Seconds = 10
    normalise: Strings = []


class ReferenceConfig(Section):
    program: str | None = None
