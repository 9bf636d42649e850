"""Marking a run's containers, and removing those that it left: one that was created and never started stays."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.sandbox.container.runtime import ENGINES, ContainerRuntime, find_engine

_USED = "used-{}"


def claim(engine: ContainerRuntime, folder: Path | None) -> str:
    """The option that labels a container as the run's in `folder`, which from now on remembers the engine."""
    if not folder:
        return "--label=shoal"
    (folder / _USED.format(engine.name)).touch()
    return f"--label={_label(folder)}"


def remove_containers(folder: Path, environ: Mapping[str, str]) -> None:
    """Remove the containers of the run that the caller holds. An engine that fails is asked again next time."""
    for name in ENGINES:
        if (used := folder / _USED.format(name)).exists():
            with suppress(UsageError):
                engine = find_engine(name, environ)
                if left := engine.ask("ps", "--all", "--quiet", f"--filter=label={_label(folder)}").split():
                    engine.ask("rm", "--force", "--volumes", *left)
                used.unlink()


def _label(folder: Path) -> str:
    """The label of a run's containers. Runs in two repositories can have one name."""
    return f"shoal={folder.name}-{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:8]}"
