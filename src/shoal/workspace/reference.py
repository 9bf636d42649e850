"""A program that agents can run, and cannot read."""

from collections.abc import Mapping
from pathlib import Path

from shoal.core.config import Config


class Reference:
    def __init__(self, config: Config, folder: Path, checkout: Path, environ: Mapping[str, str]) -> None:
        self.hidden: list[Path] = []
        """What no other sandbox may show."""

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass
