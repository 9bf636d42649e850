"""The one question before a run: whether uncommitted work goes in."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from shoal.cli.views.terminal import tell
from shoal.config.loading.settings import REPOSITORY_FILE
from shoal.config.schema.run import Config
from shoal.core.folders import shoal_home
from shoal.core.text import listed
from shoal.git.checkout import locate, operation_in_progress
from shoal.git.command import resolve
from shoal.run.start.uncommitted import choose

_MOST_NAMED = 20


def settle_uncommitted(config: Config, folder: Path) -> Config:
    """The config with the user's answer, which takes in just the files that were named, for this run alone."""
    if config.uncommitted != "ask" or config.include or not _someone_is_there():
        return config
    root, subfolder = locate(folder)
    if not (root / ".git").exists() or not resolve(root, "HEAD") or operation_in_progress(root):
        return config
    paths = choose(root, subfolder, shoal_home(os.environ), config, takes_all=True).included
    if all(Path(path).name == REPOSITORY_FILE for path in paths):
        return config
    tell(
        f"You have not committed: {listed(paths, _MOST_NAMED)}.",
        "If they go in, the model sees them, and they become the first commit of the run's branch.",
        "Include them? [y/N]",
    )
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        return config
    return config.model_copy(update={"include": [str(root / path) for path in paths]})


def _someone_is_there() -> bool:
    if os.environ.get("CI") or not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return False
    with suppress(OSError):  # A job in the background would be suspended if it read the terminal.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return True
