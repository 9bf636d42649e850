"""Running the original program while a task is made."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.judge.cases.differences import differences
from shoal.judge.cases.differential import for_each
from shoal.judge.cases.differential_file import DifferentialCase
from shoal.judge.cases.normalisers import normalised
from shoal.sandbox.base import Sandbox
from shoal.sandbox.factory import open_sandbox
from shoal.sandbox.mounts.paths import remove_tree
from shoal.workspace.case_runner import Inputs, Observation
from shoal.workspace.reference.program import Reference

TRIES = 4
# Long enough for a clock that shows seconds to move on.
_PAUSE_SECONDS = 1.0
NOT_STARTED = (126, 127)


@dataclass(frozen=True)
class Original:
    """The program to be rebuilt, in its sandbox."""

    reference: Reference
    sandbox: Sandbox
    timeout: float

    async def observe(self, inputs: Inputs) -> Observation:
        return await self.reference.observe(self.sandbox, inputs, self.timeout)


@asynccontextmanager
async def open_original(config: Config, environ: Mapping[str, str]) -> AsyncIterator[Original]:
    top = Path(tempfile.mkdtemp(prefix="shoal-program-")).resolve()
    try:
        checkout, private = top / "repo", top / "run"
        checkout.mkdir()
        private.mkdir()
        reference = Reference(config, private, checkout, environ)
        sandbox = open_sandbox(config, checkout, (), [private, *reference.hidden], environ)
        await reference.start()
        yield Original(reference, sandbox, config.cases.timeout)
    finally:
        remove_tree(top)


class Screening:
    """Repeated runs of the original on every case, as the judge will make them, to find cases that none could pass."""

    def __init__(self, original: Original, cases: Mapping[str, DifferentialCase]) -> None:
        self._original, self._cases = original, cases
        self._answers: dict[str, Observation] = {}
        self.faults: dict[str, str] = {}
        """Why a case is of no use, by its name."""

    async def run(self) -> None:
        await for_each(self._cases, self._try)
        if self._answers and all(seen.code in NOT_STARTED for seen in self._answers.values()):
            said = one_line(next(iter(self._answers.values())).stderr.decode(errors="replace"), 300)
            raise UsageError(
                f"{self._original.reference.name} does not start in the sandbox: {said}",
                "Its interpreter and libraries must be in the system's folders, or beside a folder on PATH.",
            )
        await asyncio.sleep(_PAUSE_SECONDS)
        for _ in range(TRIES - 1):
            await for_each([name for name in self._cases if name not in self.faults], self._try)

    def most_alike(self, names: Collection[str]) -> int:
        """How many of these a program passes by always giving the same answer."""
        answers = (self._answers[name] for name in names)
        return max(Counter((each.code, each.stdout, each.stderr, *each.changes.items()) for each in answers).values())

    async def _try(self, name: str) -> None:
        case, reference = self._cases[name], self._original.reference
        seen = await self._original.observe(case.inputs)
        if seen.problem:
            self.faults[name] = f"the original {seen.problem}"
            return
        seen = normalised(seen, case.normalisers, reference.name, {str(reference.hidden[0])})
        if fault := next(differences(self._answers.setdefault(name, seen), seen, case.inputs.files), ""):
            self.faults[name] = f"the original disagrees with itself: {one_line(fault, 200)}"
