import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType

from shoal.config.loading.validation import did_you_mean
from shoal.config.schema.programs import ProgramConfig, locate_program
from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.programs.drivers.acp import ACP
from shoal.programs.drivers.base import Driver, Launch
from shoal.programs.drivers.claude import CLAUDE
from shoal.programs.drivers.codex import CODEX
from shoal.programs.drivers.command import COMMAND
from shoal.programs.drivers.gemini import GEMINI
from shoal.programs.drivers.opencode import OPENCODE

KNOWN = MappingProxyType({"claude": CLAUDE, "codex": CODEX, "gemini-cli": GEMINI, "opencode": OPENCODE})
_KINDS = MappingProxyType({**KNOWN, "acp": ACP, "command": COMMAND})
_PLACEHOLDER = re.compile(r"\{(model|conversation|prompt|prompt_file|folder)\}")


@dataclass(frozen=True, eq=False)
class Program:
    """An outside program as the user has set it up."""

    name: str
    driver: Driver
    """The driver, with the user's overrides. Its command starts with a whole path."""
    env: Mapping[str, str]
    login: bool

    def words(self, launch: Launch, prompt: str, prompt_file: str) -> list[str]:
        driver = self.driver
        values = {"model": launch.model, "conversation": launch.conversation, "folder": launch.folder}
        values |= {"prompt": prompt, "prompt_file": prompt_file}
        resumes = launch.conversation and driver.resume_arguments is not None
        words: list[str] = []
        for word in (*driver.command, *((driver.resume_arguments or ()) if resumes else driver.arguments)):
            words += (driver.model_arguments if launch.model else ()) if word == "{model_arguments}" else (word,)
        return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]


def set_up(name: str, config: ProgramConfig, environ: Mapping[str, str]) -> Program:
    if not (driver := _KINDS.get(config.kind or name)):
        problem = f'has the unknown kind "{one_line(config.kind, 40)}"' if config.kind else "needs a kind"
        hint = f"{did_you_mean(config.kind or name, _KINDS)} The kinds are {listed(_KINDS, 10)}."
        raise UsageError(f"programs.{name} {problem}.", hint.strip())
    if not (command := config.command or driver.command):
        raise UsageError(f"programs.{name} needs a command.")
    if not (path := locate_program(command[0], environ)):
        install = f"Install it with npm install -g {driver.package}, or name" if driver.package else "Name"
        raise UsageError(f"{one_line(command[0])} is not on PATH.", f"{install} its path as programs.{name}.command.")
    overrides = config.model_dump(include={"arguments", "resume_arguments", "login_files", "login_env"})
    given = {key: value for key, value in overrides.items() if value is not None}
    driver = replace(driver, command=[path, *command[1:]], **given)
    return Program(name, driver, config.env, config.login)
