"""The settings of cases (docs/guides/hidden-tests.md) and the reference (docs/guides/reference-program.md)."""

from shoal.config.schema.fields import Folder, Seconds, Section, Strings


class CasesConfig(Section):
    folder: Folder | None = None
    build: str | None = None
    program: str | None = None
    timeout: Seconds = 10
    normalise: Strings = []


class ReferenceConfig(Section):
    program: str | None = None
