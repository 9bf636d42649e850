from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shoal.sandbox.base import Command, Exit, Mount, Wrapper


@dataclass(frozen=True)
class Prepared(Wrapper):
    """A sandbox whose commands find the files that Shoal's part of `setup` reads, and the programs that it installs."""

    files: Path
    programs: Sequence[str] = ()
    """Folders of the workspace to put first on PATH."""
    venv: str = ""
    """The folder of the workspace in which Python's packages are installed."""

    async def run(self, command: Command) -> Exit:
        if command.is_reference:
            return await self.inner.run(command)
        mount, root = Mount(self.files, Path("/shoal/preparation")), self.roots(command.workspace, command.scratch)[0]
        env = {"SHOAL_PREPARATION": str(self.seen_at(mount)), "SHOAL_ROOT": str(root)}
        if self.venv:  # Otherwise `uv run` and `poetry run` could use an environment outside the checkout.
            env |= dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(root / self.venv))
        env |= command.env
        programs = [*command.programs, *(root / each for each in self.programs)]
        return await self.inner.run(replace(command, mounts=[*command.mounts, mount], env=env, programs=programs))
