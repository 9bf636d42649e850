"""The settings of agent programs (docs/guides/agent-programs.md) and of MCP servers (docs/guides/mcp.md)."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from shoal.config.schema.fields import Seconds, Section, Strings, Word

Words = Annotated[list[str], BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)]
"""A command's words: a list, or text that is split as a shell would."""


KNOWN_PROGRAMS = ("claude", "codex", "gemini-cli", "opencode")


def program_named(model: str, configured: Collection[str]) -> tuple[str, str] | None:
    """The program that `PROGRAM[:MODEL]` names, and the model. None if it names a provider instead."""
    written, _, rest = (part.strip() for part in model.partition(":"))
    name = written.lower()
    if name == "gemini":  # With a model, it has always meant the provider.
        return None if rest else ("gemini-cli", "")
    return (name, rest) if name in KNOWN_PROGRAMS or name in configured else None


def locate_program(written: str, environ: Mapping[str, str]) -> str | None:
    """The whole path of a command's first word."""
    found = shutil.which(os.path.expanduser(written), path=environ.get("PATH"))
    return found and os.path.abspath(found)


def variable_names(names: Collection[str]) -> Collection[str]:
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in names):
        raise ValueError("a variable's name has only letters, digits and underscores")
    return names


def _below_home(written: list[str]) -> list[str]:
    paths = [PurePosixPath(each.strip().removeprefix("~/")) for each in written]
    if any(path.is_absolute() or ".." in path.parts or not path.parts or "\0" in str(path) for path in paths):
        raise ValueError("each must be a file below your home folder, such as .agent/token.json")
    return [str(path) for path in paths]


class ProgramConfig(Section):
    """A table `[programs.NAME]`, for an outside agent program."""

    kind: Annotated[str | None, Word] = None
    command: Words = []
    arguments: Words | None = None
    resume_arguments: Words | None = None
    env: Annotated[dict[str, str], AfterValidator(variable_names)] = {}
    login: bool = False
    login_files: Annotated[Strings, AfterValidator(_below_home)] | None = None
    login_env: Annotated[Strings, AfterValidator(variable_names)] | None = None


class McpConfig(Section):
    """A table `[mcp.NAME]`, for a server whose tools agents get."""

    command: Words = []
    url: str | None = None
    env: Strings = []
    token_env: str | None = None
    roles: Strings | None = None
    tools: Strings | None = None
    timeout: Seconds = 300
