"""Completing a new run's config with what the checkout shows. The result is stored with the run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.project.check import with_check


@dataclass(frozen=True)
class Completed:
    config: Config
    notes: tuple[str, ...] = ()
    """What was chosen for the user, to be said at the start."""


def complete_config(
    config: Config, root: Path, subfolder: str, environ: Mapping[str, str], from_ref: str | None = None
) -> Completed:
    """What the user gave is kept. A run that is resumed, or follows from another, has that run's config instead."""
    config, notes = with_check(config, root, subfolder, environ, from_ref)
    return Completed(config, tuple(notes))
