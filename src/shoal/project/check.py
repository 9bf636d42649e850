"""Giving a run the project's own test command as its check."""

from collections.abc import Mapping
from pathlib import Path

from shoal.core.config import Config
from shoal.core.text import listed
from shoal.project.files import ProjectFiles
from shoal.project.suites import find_test_commands

NONE_FOUND = "No test command was found, so the result will be unchecked. Give one with --check."


def with_check(config: Config, root: Path, subfolder: str, environ: Mapping[str, str]) -> tuple[Config, list[str]]:
    """The config, and what to tell the user. An empty `check.command` asks for none."""
    is_measured = config.is_judged or config.held_out.path or config.reference.program or config.oracle.parts
    if config.check.command is not None or is_measured:
        return config, []
    files = ProjectFiles(root, subfolder, untracked=config.uncommitted == "include" or bool(config.include))
    if not (commands := find_test_commands(files, environ)):
        return config, [NONE_FOUND]
    command, *others = commands
    note = f"The check is the project's own test command: {command}. To change that, give --check CMD or --no-check."
    notes = [note, *[f"The project has other tests, which the check leaves out: {listed(others)}."] * bool(others)]
    return config.model_copy(update={"check": config.check.model_copy(update={"command": command})}), notes
