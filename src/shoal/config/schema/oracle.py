"""The settings of oracle bisection. docs/guides/reference-program.md describes each key."""

import re
from typing import Self

from pydantic import ValidationError, ValidationInfo, field_validator, model_validator

from shoal.config.schema.fields import Seconds, Section, Strings

PLACEHOLDER = re.compile(r"""(["']?)(?<!\$)\{(part|out|outs)\}\1""")
_REQUIRED = ("parts", "with_oracle", "with_candidate", "test")


class OracleConfig(Section):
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
