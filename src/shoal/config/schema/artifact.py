"""The settings of scoring in two stages. docs/guides/checks.md describes each key."""

import posixpath
from typing import Annotated

from pydantic import AfterValidator

from shoal.config.schema.fields import Section, Strings


def is_plain_path(path: str) -> bool:
    """Whether `path` leads down from the working folder, and into no repository's own files."""
    return path.isprintable() and not {"", ".", "..", ".git"} & set(path.lower().split("/"))


def _paths(given: list[str]) -> list[str]:
    paths = [posixpath.normpath(path.strip().replace("\\", "/")) for path in given]
    if not all(is_plain_path(path) and "*" not in path for path in paths):
        raise ValueError("name files or folders below the working folder, with no patterns")
    return list(dict.fromkeys(paths))


class ArtifactConfig(Section):
    command: str | None = None
    paths: Annotated[Strings, AfterValidator(_paths)] = []
