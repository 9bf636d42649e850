"""The settings of large outputs. docs/guides/builds.md describes each key."""

from typing import Annotated

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, ByteSize, Field

from shoal.config.schema.fields import Section, Size, Strings


def _patterns(given: list[str]) -> list[str]:
    lines = [line[1:] if line.startswith("./") else line for line in map(str.strip, given) if line]
    if any(not line.isprintable() or ".." in line.split("/") or line.startswith("~/") for line in lines):
        raise ValueError('write patterns for files inside the repository, such as "checkpoints/" or "*.pt"')
    GitIgnoreSpec.from_lines(lines)  # This raises ValueError for one that it cannot read.
    return lines


class OutputsConfig(Section):
    paths: Annotated[Strings, AfterValidator(_patterns)] = []
    disk: Annotated[Size, Field(gt=0)] = ByteSize(50 * 10**9)
