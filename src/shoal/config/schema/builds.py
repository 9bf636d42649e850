"""The settings of warm builds. docs/guides/builds.md describes each key."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field, TypeAdapter

from shoal.config.schema.fields import Folder, Section, Size, Strings


def _outermost(given: list[str]) -> list[str]:
    folders = dict.fromkeys(map(TypeAdapter[str](Folder).validate_python, given))
    if any(sign in folder for folder in folders for sign in "*?[") or any(each[0] == "~" for each in folders):
        raise ValueError("name each folder in full, below the working folder and without patterns")
    return [each for each in folders if not any(str(outer) in folders for outer in PurePosixPath(each).parents)]


class BuildsConfig(Section):
    folders: Annotated[Strings, AfterValidator(_outermost)] = []
    disk: Annotated[Size, Field(gt=0)] = ByteSize(50 * 10**9)
