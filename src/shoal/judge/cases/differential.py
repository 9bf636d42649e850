import asyncio
import shlex
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence

from shoal.config.schema.judging import CasesConfig
from shoal.config.schema.resources import Needs
from shoal.core.errors import UsageError
from shoal.core.protocols import Workspace
from shoal.core.text import counted, excerpt, listed, one_line, printable
from shoal.judge.cases.differences import differences
from shoal.judge.cases.differential_file import DifferentialCase, read_cases
from shoal.judge.cases.normalisers import known_normalisers, normalised
from shoal.judge.cases.program import CaseProgram
from shoal.judge.runners.junit import CheckResults
from shoal.workspace.case_runner import CaseRunner, Observation
from shoal.workspace.reference.program import Reference

SUFFIXES = (".toml",)

_AT_ONCE = 4
# Long enough for a clock that shows seconds to move on.
_SECONDS_BETWEEN_TRIES = 1.0
_LOGGED = 2000


class DifferentialCases:
    """Cases in which the agents' program has to do what the reference program does."""

    def __init__(self, config: CasesConfig, files: Mapping[str, bytes], reference: Reference | None) -> None:
        self._config, self._reference = config, reference
        self._cases: dict[str, DifferentialCase] = {}
        normalisers = known_normalisers(config.normalise, "cases.normalise")
        for path in sorted(path for path in files if path.lower().endswith(SUFFIXES)):
            if not reference:
                raise UsageError(
                    f"The cases in {path} compare with a reference program, and none is configured.",
                    'Name it, as in reference.program = "od", or take the file out of the folder of cases.',
                )
            self._cases |= read_cases(path, files[path], normalisers)
        self.names = list(self._cases)
        self._program = CaseProgram(config.program or "") if self._cases else None
        if reference:
            reference.pass_variables(name for case in self._cases.values() for name in case.inputs.env)
        self._expected: dict[str, Observation] = {}
        self._recording = asyncio.Lock()

    async def run(
        self, copy: Workspace, wanted: Collection[str], needs: Needs | None = None
    ) -> tuple[CheckResults, str]:
        results, logs, reference, program = CheckResults(), {}, self._reference, self._program
        names = [name for name in self.names if name in wanted]
        if not names or not reference or not program:
            return results, ""
        runner = await copy.case_runner()
        aliases = program.aliases(str(runner.working_folder)) | {str(reference.hidden[0])}

        def normalise(name: str, seen: Observation) -> Observation:
            return normalised(seen, self._cases[name].normalisers, reference.name, aliases)

        async def compare(name: str) -> None:
            inputs = self._cases[name].inputs
            got = await runner.observe(program.prologue, program.start, inputs, self._config.timeout, needs=needs)
            expected = self._expected[name]
            if found := list(differences(normalise(name, expected), normalise(name, got), inputs.files)):
                results.failing[name] = one_line(found[0], 300)
                logs[name] = _log(name, self._cases[name], found, expected, got)
            else:
                results.passing.add(name)

        async with self._recording:
            self._expected = self._expected or await self._record_reference(reference, runner, normalise)
        await for_each(names, compare)
        results.failing = {name: results.failing[name] for name in names if name in logs}
        return results, "\n".join(logs[name] for name in results.failing)

    async def _record_reference(
        self, reference: Reference, runner: CaseRunner, normalise: Callable[[str, Observation], Observation]
    ) -> dict[str, Observation]:
        """What the reference does in every case, so that one which nobody could pass is refused at the start."""
        first: dict[str, Observation] = {}
        times: dict[str, float] = {}
        faults: dict[str, str] = {}
        loop = asyncio.get_running_loop()

        async def observe(name: str) -> Observation:
            seen = await reference.observe(runner.sandbox, self._cases[name].inputs, self._config.timeout)
            if seen.problem:
                raise UsageError(
                    f"In the case {name}, the reference program {seen.problem}.",
                    "Make the case smaller, or raise cases.timeout if it is only slow.",
                )
            return seen

        async def once(name: str) -> None:
            first[name] = await observe(name)
            times[name] = loop.time()

        async def again(name: str) -> None:
            await asyncio.sleep(times[name] + _SECONDS_BETWEEN_TRIES - loop.time())
            second, given = await observe(name), self._cases[name].inputs.files
            if fault := next(differences(normalise(name, first[name]), normalise(name, second), given), ""):
                faults[name] = fault

        await for_each(self.names, once)
        if all(seen.code in (126, 127) for seen in first.values()):
            said = one_line(first[self.names[0]].stderr.decode(errors="replace"), 300)
            raise UsageError(
                f"The reference program does not start in the sandbox: {said}",
                "If it needs files that are not shown there, name them under `read`.",
            )
        await for_each(self.names, again)
        if faults:
            raise UsageError(
                f"The reference program disagrees with itself in {counted(len(faults), 'case')}, which no program "
                f"could pass: {listed(sorted(faults))}. In the first, {faults[min(faults)]}.",
                "Give such a case a normaliser, such as timestamps or sorted-lines, or remove it.",
            )
        return first


async def for_each(names: Iterable[str], work: Callable[[str], Awaitable[None]]) -> None:
    waiting = iter(names)

    async def worker() -> None:
        for name in waiting:
            await work(name)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _log(name: str, case: DifferentialCase, found: Sequence[str], expected: Observation, got: Observation) -> str:
    def block(title: str, data: bytes) -> list[str]:
        text = excerpt(data.decode(errors="backslashreplace"), _LOGGED).removesuffix("\n").replace("\r", "\\r")
        return [f"  {title}:", *(f"    | {line}" for line in text.split("\n"))] if data else []

    inputs = case.inputs
    settings = [f"{variable}={shlex.quote(value)}" for variable, value in inputs.env.items()]
    lines = [f"FAILED {name}", *(f"  {each}" for each in found[:10])]
    lines.append(f"  command: {excerpt(' '.join([*settings, 'reference', shlex.join(inputs.arguments)]), _LOGGED)}")
    lines += [f"  input files: {listed(inputs.files)}"] if inputs.files else []
    lines += [f"  normalisers: {listed(sorted(case.normalisers))}"] if case.normalisers else []
    lines += block("stdin", inputs.stdin)
    for stream, wanted, printed in (("stdout", expected.stdout, got.stdout), ("stderr", expected.stderr, got.stderr)):
        if wanted != printed:
            lines += block(f"expected {stream}", wanted) + block(f"actual {stream}", printed)
    return printable("\n".join(lines))
