"""The differential format."""

from collections.abc import Collection, Mapping

from shoal.core.cases_config import CasesConfig
from shoal.core.protocols import Workspace
from shoal.judge.junit import Results
from shoal.workspace.reference import Reference

SUFFIXES = (".toml",)


class Comparisons:
    def __init__(self, config: CasesConfig, files: Mapping[str, bytes], reference: Reference | None) -> None:
        self.names: list[str] = []

    async def run(self, copy: Workspace, wanted: Collection[str]) -> tuple[Results, str]:
        return Results(), ""
