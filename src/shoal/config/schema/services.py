"""The settings of the servers that a project's tests need. docs/guides/environment.md describes each key."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from shoal.config.schema.fields import Seconds, Section
from shoal.config.schema.programs import variable_names


def _script(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("write a shell command")
    return text.strip()


def _values(variables: dict[str, str]) -> dict[str, str]:
    if any("\0" in value for value in variables.values()):
        raise ValueError("a variable cannot hold a zero byte")
    return variables


_Script = Annotated[str, AfterValidator(_script)]


class ServiceConfig(Section):
    command: _Script
    port: Annotated[int, Field(gt=0, lt=2**16)] | None = None
    ready: _Script | None = None
    env: Annotated[dict[str, str], AfterValidator(variable_names), AfterValidator(_values)] = {}
    timeout: Seconds = 60


def _named(services: dict[str, ServiceConfig]) -> dict[str, ServiceConfig]:
    if not all(re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name, re.ASCII) for name in services):
        raise ValueError("give each service a name of up to 40 letters, digits, - and _")
    return services


Services = Annotated[dict[str, ServiceConfig], AfterValidator(_named)]
