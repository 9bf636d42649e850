import shutil
from contextlib import suppress
from pathlib import Path

from shoal.sandbox.process.environment import HOME_IN_SCRATCH

_IN_SCRATCH = Path(HOME_IN_SCRATCH, ".cache", "go-build")


class GoCache:
    """What Go compiled for the starting commit, so that later checks need not compile the standard library again.

    Each check gets a copy of its own, so nothing that a candidate leaves there reaches another.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.trusted = ""
        """The starting commit, which no agent has touched."""

    def keep(self, scratch: Path) -> None:
        """Take the cache of a check of the trusted commit that has ended. The first one stays."""
        made = scratch.resolve() / _IN_SCRATCH
        with suppress(OSError):
            if made.resolve() == made and made.is_dir() and not self._folder.exists():
                made.rename(self._folder)

    @property
    def is_filled(self) -> bool:
        return self._folder.exists()

    def copy_to(self, scratch: Path) -> None:
        with suppress(OSError):  # Go compiles whatever is missing.
            shutil.copytree(self._folder, scratch / _IN_SCRATCH, symlinks=True)
