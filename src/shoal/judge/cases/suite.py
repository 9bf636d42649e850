"""A folder of cases, of every format."""

from collections.abc import Mapping

from shoal.config.schema.cases import CasesConfig
from shoal.config.schema.resources import Needs
from shoal.core.errors import RunError, UsageError
from shoal.core.protocols import Workspace
from shoal.core.text import one_line
from shoal.core.verdict import Sample
from shoal.judge.cases import differential, sqllogic
from shoal.judge.runners.junit import Results
from shoal.sandbox.base import NOT_STARTED
from shoal.workspace.reference.program import Reference

_BUILD_OUTPUT = 16_000


class Suite:
    def __init__(
        self,
        config: CasesConfig,
        files: Mapping[str, bytes],
        where: str,
        reference: Reference | None,
        timeout: float,
        needs: Needs | None = None,
    ) -> None:
        """`files` are by their paths in the folder `where`. `timeout` is for the build, and for each script."""
        self._config, self._timeout, self._needs = config, timeout, needs
        if not config.program:
            raise UsageError(f"The cases in {where} have no program to run.", "Give its command as cases.program.")
        if not files:
            raise UsageError(
                f"The starting commit has no file in {where}, the folder of cases.",
                "Give its path from the working folder. It must not be a symlink, and git must not ignore it.",
            )
        self._formats = (sqllogic.Scripts(config, files, timeout), differential.Comparisons(config, files, reference))
        self.names = [name for each in self._formats for name in each.names]
        if not self.names:
            endings = ", ".join((*sqllogic.SUFFIXES, *differential.SUFFIXES))
            raise UsageError(f"There is no case in {where}.", f"The name of a file of cases ends in {endings}.")

    async def run(self, copy: Workspace, sample: Sample | None) -> tuple[Results, str]:
        """Also returns a log. Every case is in the results, even if the program cannot be built."""
        results, logs = Results(), []
        names = sample.of(self.names) if sample else self.names
        if self._config.build:
            built = await copy.run(self._config.build, self._timeout, _BUILD_OUTPUT)
            if built.killed == NOT_STARTED:  # That says nothing about the code, so it must not become a verdict.
                cause = f"The build {NOT_STARTED}: {one_line(built.output, 300)}"
                raise RunError(cause, "See `shoal doctor`, then resume.")
            if built.code:
                why = f"the build {built.killed or 'fails'}: {one_line(built.output[-300:], 300)}"
                return Results(failing=dict.fromkeys(names, why)), built.output
        wanted = set(names)
        for each in self._formats:
            found, log = await each.run(copy, wanted, self._needs)
            results.passing |= found.passing
            results.failing |= found.failing
            logs.append(log)
        return results, "\n".join(filter(None, logs))
