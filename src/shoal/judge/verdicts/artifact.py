import os
import shlex

from shoal.config.schema.fields import is_plain_path
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError, UsageError
from shoal.core.protocols import Workspace, Workspaces
from shoal.core.text import listed, one_line
from shoal.git.tree import Tree

MOST_FILES = 10_000
_LISTING_SECONDS = 60


def require_usable(config: Config, start: Tree, prefix: str) -> None:
    """Raise UsageError if [artifact] cannot work. `prefix` leads from the repository's root to the working folder."""
    command, paths = (config.artifact.command or "").strip(), config.artifact.paths
    if config.artifact.command is None and not paths:
        return
    if not command:
        raise UsageError("[artifact] has no command.", "Give the one that makes the files as artifact.command.")
    if not paths:
        raise UsageError("[artifact] has no paths.", "Name the files or folders that it makes as artifact.paths.")
    if not config.check.score:
        raise UsageError("Nothing measures the [artifact].", "Give the command that does with --score.")
    if tracked := [path for path in paths if start.file(prefix + path) or start.blocks(prefix + path)]:
        raise UsageError(
            f"artifact.paths names {listed(tracked)}, where the starting commit has files that the scorer must keep.",
            "Name a file or folder that git does not track, or remove those files from git.",
        )


class Artifact:
    """What crosses from a candidate's copy into the scorer's: regular files, at paths that the user named."""

    def __init__(self, config: Config, workspaces: Workspaces) -> None:
        """`workspaces` are for the command that makes it. The config has passed `require_usable`."""
        self.command, self.workspaces = config.artifact.command or "", workspaces
        self._paths, self._size_limit = config.artifact.paths, config.limits.file_size

    async def take(self, copy: Workspace) -> dict[str, bytes]:
        """The files that the command left in `copy`. Raises ToolError if they cannot all cross."""
        files, room = {}, int(self._size_limit)
        for name in await self._names(copy):
            files[name] = await copy.read(name)  # This follows no symlink, and opens only regular files.
            if (room := room - len(files[name])) < 0:
                raise ToolError(f"It is larger than limits.file_size, which is {self._size_limit:,} bytes.")
        return files

    async def _names(self, copy: Workspace) -> list[str]:
        listing = f"{copy.scratch}/shoal-artifact.txt"
        places = shlex.join(f"./{path}" for path in self._paths)
        ended = await copy.run(f"find {places} ! -type d -print0 >{shlex.quote(listing)}", _LISTING_SECONDS, 1000)
        *found, rest = (await copy.read(listing)).split(b"\0", MOST_FILES)
        if rest:
            raise ToolError(f"It has more than {MOST_FILES:,} files.")
        names = list(dict.fromkeys(os.fsdecode(name).removeprefix("./") for name in found))
        # The candidate may have tampered with the listing, so it decides nothing about where a file may go.
        for name in names:
            if not is_plain_path(name) or not any(_is_at(name, path) for path in self._paths):
                raise ToolError(f"It may not hold a file named {one_line(name)}.")
        if missing := [path for path in self._paths if not any(_is_at(name, path) for name in names)]:
            raise ToolError(f"The command left no file at {listed(missing)}.")
        if ended.code or ended.killed:
            raise ToolError(f"Its files cannot be listed: {one_line(ended.killed or ended.output)}")
        return names


def _is_at(name: str, path: str) -> bool:
    return f"{name}/".startswith(f"{path}/")
