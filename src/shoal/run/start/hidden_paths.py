from collections.abc import Sequence
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.judge.held_out.files import hidden_paths
from shoal.run.start.submodules import secrets_in_submodules
from shoal.run.start.uncommitted import included_paths


def paths_to_hide(checkout: Path, subfolder: str, home: Path, config: Config, shared: Sequence[str]) -> list[Path]:
    """What no command of a run may see: Shoal's home, the held-out files, and secrets in shared submodules."""
    secrets = secrets_in_submodules(checkout, shared, included_paths(checkout, subfolder, config))
    return [home, *hidden_paths(config, checkout), *secrets]
