"""The settings of the ways to judge work, beyond `[check]`."""

import posixpath
import re
from typing import Annotated, Self

from pydantic import AfterValidator, ValidationError, ValidationInfo, field_validator, model_validator

from shoal.config.schema.fields import Folder, Seconds, Section, Strings, is_plain_path

PLACEHOLDER = re.compile(r"""(["']?)(?<!\$)\{(part|out|outs)\}\1""")
_REQUIRED = ("parts", "with_oracle", "with_candidate", "test")


class OracleConfig(Section):
    """The table `[oracle]`, for bisection against a known good tool."""

    parts: Strings = []
    build: str = ""
    with_oracle: str = ""
    with_candidate: str = ""
    test: str = ""
    timeout: Seconds = 120

    @field_validator("build", "with_oracle", "with_candidate", "test")
    @classmethod
    def _has_its_placeholders(cls, command: str, info: ValidationInfo) -> str:
        wanted, rule = {
            "build": (set(), "it runs once for all parts, and takes no placeholder"),
            "test": ({"outs"}, "it must hold {outs}, the built parts, and no other placeholder"),
        }.get(info.field_name or "", ({"part", "out"}, "it must hold {part} and {out}, and no other placeholder"))
        if "\0" in command:
            raise ValueError("a command cannot hold a NUL character")
        if command.strip() and {found[2] for found in PLACEHOLDER.finditer(command)} != wanted:
            raise ValueError(rule)
        return command.strip()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        missing = [key for key in _REQUIRED if not getattr(self, key)]
        if missing and (self.build or len(missing) < len(_REQUIRED)):
            # Errors of this type are let pass in one layer of the config, since another may give the key.
            raise ValidationError.from_exception_data(
                "oracle", [{"type": "missing", "loc": (key,), "input": None} for key in missing]
            )
        return self


def _paths(given: list[str]) -> list[str]:
    paths = [posixpath.normpath(path.strip().replace("\\", "/")) for path in given]
    if not all(is_plain_path(path) and "*" not in path for path in paths):
        raise ValueError("name files or folders below the working folder, with no patterns")
    return list(dict.fromkeys(paths))


class ArtifactConfig(Section):
    """The table `[artifact]`, for scoring in two stages."""

    command: str | None = None
    paths: Annotated[Strings, AfterValidator(_paths)] = []


class CasesConfig(Section):
    """The table `[cases]`."""

    folder: Folder | None = None
    build: str | None = None
    program: str | None = None
    timeout: Seconds = 10
    normalise: Strings = []


class ReferenceConfig(Section):
    """The table `[reference]`, which names the reference program."""

    program: str | None = None


class HeldOutConfig(Section):
    """The table `[held_out]`, for checks that agents cannot see."""

    path: str | None = None
    command: str | None = None
    score: str | None = None
    every: Seconds = 600

    @field_validator("command")
    @classmethod
    def _names_the_folder(cls, command: str | None) -> str | None:
        # A plain `pytest` would run the visible tests, and their count would be shown as the held-out one.
        if command and "{held_out}" not in command:
            raise ValueError('it must hold {held_out}, the only way to the checks, as in "pytest -q {held_out}"')
        return command
