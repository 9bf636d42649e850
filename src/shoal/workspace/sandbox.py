"""Choosing and opening the sandbox of a run. docs/sandbox.md says what a command can see and do."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from shoal.core.config import Config
from shoal.core.errors import UsageError
from shoal.workspace.command import Command, Exit, Mount, Sandbox

__all__ = ["Command", "Exit", "Mount", "Sandbox", "open_sandbox", "sandbox_problem"]


def open_sandbox(
    config: Config,
    checkout: Path,
    shared: Sequence[str],
    hidden: Sequence[Path],
    environ: Mapping[str, str],
    secret_names: Collection[str] = (),
) -> Sandbox:
    raise NotImplementedError


def sandbox_problem(environ: Mapping[str, str]) -> UsageError | None:
    raise NotImplementedError
