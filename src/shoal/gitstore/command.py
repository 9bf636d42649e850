"""Running the git program on the host. It is never pointed at a workspace."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from shoal.core.errors import RunError, UsageError

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=pack,pack-metadata,loose-object,reference",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.version=2",
    "protocol.file.allow=always",
)
# A caller such as a git hook may have set these, and they would send every command to its repository.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE")


class GitError(RunError):
    pass


def git(folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
    """The command's output, less its last newline."""
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATORS}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(env or {})}
    settings = [part for setting in _SETTINGS for part in ("-c", setting)]
    try:
        done = subprocess.run(
            ["git", "-C", folder, *settings, *arguments],
            input=stdin,
            capture_output=True,
            env=environment,
            start_new_session=True,  # Ctrl-C is for Shoal, which lets git finish.
        )
    except FileNotFoundError as error:
        raise UsageError("The git program was not found.", "Install git 2.32 or newer.") from error
    if done.returncode:
        raise GitError(f"git {arguments[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def resolve(folder: Path, name: str) -> str | None:
    """The commit that `name` stands for, if any."""
    try:
        return git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    except GitError:
        return None
