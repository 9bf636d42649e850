import posixpath
from collections.abc import Mapping

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.protocols import Workspace
from shoal.core.text import one_line
from shoal.core.verdict import Sample
from shoal.core.work import SUBMODULE, SYMLINK
from shoal.git.converter import ConversionError
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.judge.cases import differential, sqllogic
from shoal.judge.copies import require_started
from shoal.judge.runners.junit import CheckResults
from shoal.workspace.reference.program import Reference

_BUILD_OUTPUT = 16_000


class CaseFolder:
    """A folder of cases, of every format."""

    def __init__(self, config: Config, files: Mapping[str, bytes], where: str, reference: Reference | None) -> None:
        """`files` are by their paths in the folder `where`. The check's timeout is for the build, and each script."""
        self._config = config
        if not config.cases.program:
            raise UsageError(f"The cases in {where} have no program to run.", "Give its command as cases.program.")
        if not files:
            raise UsageError(
                f"The starting commit has no file in {where}, the folder of cases.",
                "Give its path from the working folder. It must not be a symlink, and git must not ignore it.",
            )
        self._formats = (
            sqllogic.SqlLogicCases(config.cases, files, config.check.timeout),
            differential.DifferentialCases(config.cases, files, reference),
        )
        self.names = [name for each in self._formats for name in each.names]
        if not self.names:
            endings = ", ".join((*sqllogic.SUFFIXES, *differential.SUFFIXES))
            raise UsageError(f"There is no case in {where}.", f"The name of a file of cases ends in {endings}.")

    async def run(self, copy: Workspace, sample: Sample | None) -> tuple[CheckResults, str]:
        """The results, and a log. Every case is in the results, even if the program cannot be built."""
        results, logs = CheckResults(), []
        names = sample.of(self.names) if sample else self.names
        if self._config.cases.build:
            built = await copy.run(self._config.cases.build, self._config.check.timeout, _BUILD_OUTPUT)
            require_started("The build", built)
            if built.code:
                why = f"the build {built.killed or 'fails'}: {one_line(built.output[-300:], 300)}"
                return CheckResults(failing=dict.fromkeys(names, why)), built.output
        wanted = set(names)
        for each in self._formats:
            found, log = await each.run(copy, wanted, self._config.resources.get("check"))
            results.passing |= found.passing
            results.failing |= found.failing
            logs.append(log)
        return results, "\n".join(filter(None, logs))


def read_suite(
    config: Config, store: Store, start: Tree, subfolder: str, reference: Reference | None
) -> CaseFolder | None:
    """The cases as the starting commit has them, so that a case which an agent adds does not count."""
    if not (folder := config.cases.folder):
        return None
    prefix, conversion = posixpath.join(subfolder, folder, ""), store.conversion
    entries = {
        path: each for path, each in start.walk() if path.startswith(prefix) and each.mode not in (SYMLINK, SUBMODULE)
    }
    try:
        converted = dict(conversion.checked_out(conversion.treatments(start.file, entries), entries))
    except ConversionError as error:
        raise UsageError(f"A case in {folder} cannot be checked out: {error}") from error
    files = {
        path.removeprefix(prefix): converted[path] if path in converted else store.read(entry.oid)
        for path, entry in entries.items()
    }
    return CaseFolder(config, files, folder, reference)
