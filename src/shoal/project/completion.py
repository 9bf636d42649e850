import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.text import listed
from shoal.project.files import ProjectFiles
from shoal.project.suites import find_test_commands

_NONE_FOUND = "No test command was found, so the result will be unchecked. Give one with --check."


@dataclass(frozen=True)
class Completed:
    """A new run's config, completed with what the checkout shows. It is stored with the run."""

    config: Config
    notes: tuple[str, ...] = ()
    """What was chosen for the user, to be said at the start."""


def complete_config(
    config: Config, root: Path, subfolder: str, environ: Mapping[str, str], from_ref: str | None = None
) -> Completed:
    """A new run's config, with the project's own test command as its check. An empty `check.command` asks for none."""
    is_measured = config.is_judged or config.held_out.path or config.reference.program or config.oracle.parts
    if config.check.command is not None or is_measured:
        return Completed(config)
    files = ProjectFiles.of_run(root, subfolder, config, from_ref)
    if not (commands := find_test_commands(files, environ)):
        return Completed(config, (_NONE_FOUND, *_in_checkout_only(files, subfolder, environ)))
    command, *others = commands
    note = f"The check is the project's own test command: {command}. To change that, give --check CMD or --no-check."
    notes = [note, *[f"The project has other tests, which the check leaves out: {listed(others)}."] * bool(others)]
    check = config.check.model_copy(update={"command": command})
    return Completed(config.model_copy(update={"check": check}), tuple(notes))


def _in_checkout_only(start: ProjectFiles, subfolder: str, environ: Mapping[str, str]) -> list[str]:
    """How to get a test command that the user's files have, and the starting commit lacks."""
    own = ProjectFiles(start.root, subfolder, included=[start.root])
    if not (commands := find_test_commands(own, environ)):
        return []
    changed = [path for path, text in own.texts.items() if text.split() != start.text(path).split()]
    flags = " ".join(f"--include {shlex.quote(path)}" for path in changed) if 0 < len(changed) < 6 else "--include ."
    return [f"Your checkout has a test command that the starting commit lacks: {commands[0]}. To use it, add {flags}."]
