import asyncio
import re
import shlex
from dataclasses import dataclass

from pydantic import BaseModel, Field

from shoal import Call, Crew, Handoff, TaskSpec, Tool, ToolError
from shoal.teams.common.asking import UnusableError, ask_until_usable
from shoal.teams.mission.planning import Contract, keep, kept

FOLDER = "mission-cases"
_CASE = re.compile(rf"(?:^|/)({FOLDER}/(A\d+)/[^/]+\.sh)$")
_MOST_CASES = 1000


class Cause(BaseModel):
    """The arguments of `report_cause`. The class's name is stored."""

    cause: str = Field(min_length=1, max_length=2000, description="The faulty behaviour, and the assertions it breaks.")


async def _report_cause(call: Call, cause: Cause) -> str:
    if FOLDER in cause.cause:
        raise ToolError("Workers must not learn of any case. Describe the behaviour without naming one.")
    return await keep(call, cause)


REPORT_CAUSE = Tool("report_cause", "Tell the workers of one cause of failures.", Cause, _report_cause)


async def weakening(call: Call) -> str:
    earlier, now = call.task.spec.start, call.change.files
    changed = [path for path, entry in earlier.files.items() if now.get(path) != entry] if earlier else []
    return f"The suite may only grow. Put back as they were: {', '.join(changed[:20])}." if changed else ""


@dataclass(frozen=True)
class _Case:
    path: str
    assertion: str
    origin: Handoff
    """The proposal among whose files it always runs, so that no later file can weaken it."""


class CaseSuite:
    """The validators' cases. They stay in proposals that are never accepted, so no worker's copy holds them."""

    def __init__(self, case_time: int) -> None:
        self.contract: Contract = {}
        self.cases: dict[str, _Case] = {}
        self.latest = Handoff("", "", "")
        self._case_time = case_time

    async def grow(self, crew: Crew, key: str, assertions: Contract) -> None:
        async def read(handoff: Handoff) -> None:
            files = handoff.change.files if handoff.change else {}
            found = [match for path, entry in files.items() if entry and (match := _CASE.search(path))]
            cases = {match[1]: _Case(match[1], match[2], handoff) for match in found if match[2] in assertions}
            cases |= self.cases
            if bare := [name for name in assertions if name not in {case.assertion for case in cases.values()}]:
                raise UnusableError(f"there is no case for {', '.join(bare)}, such as {FOLDER}/{bare[0]}/NAME.sh")
            if len(cases) > _MOST_CASES:
                raise UnusableError(f"the suite would have more than {_MOST_CASES} cases")
            self.cases, self.latest = cases, handoff if handoff.change else self.latest

        brief = crew.prompt("validator", "mission-cases", goal=crew.goal, assertions=assertions, folder=FOLDER)
        spec = TaskSpec("validator", brief, output="propose", start=self.latest.change, scope=(f"/{FOLDER}/",))
        await ask_until_usable(crew.withholding(), key, spec.but(title=f"Cases for {', '.join(assertions)}"), read)

    async def failures(self, crew: Crew, key: str) -> dict[str, str]:
        """What each case that fails on the trunk printed, by its path."""
        room, paths = asyncio.Semaphore(crew.agents), sorted(self.cases)

        async def run(number: int, case: _Case) -> str:
            async with room:
                command = f"bash {shlex.quote(case.path)}"
                result = await crew.run(f"{key}-{number}", command, over=[case.origin], timeout=self._case_time)
            ending = "was killed" if result.killed else f"exited with {result.code}"
            return f"It {ending}.\n{result.output[-1000:]}" if result.code or result.killed else ""

        outputs = await crew.together(run(number, self.cases[path]) for number, path in enumerate(paths))
        return {path: output for path, output in zip(paths, outputs, strict=True) if output}

    def broken(self, failures: dict[str, str]) -> Contract:
        names = {self.cases[path].assertion for path in failures}
        return {name: text for name, text in self.contract.items() if name in names}

    async def causes(self, crew: Crew, key: str, failures: dict[str, str]) -> list[str]:
        """All that workers are told of the failures, beyond which assertions they break. Empty if none is found."""

        async def read(handoff: Handoff) -> list[str]:
            if causes := [each["cause"] for each in await kept(crew, handoff, Cause)]:
                return causes
            raise UnusableError("no cause was given to report_cause")

        brief = crew.prompt("validator", "mission-causes", assertions=self.broken(failures), failures=failures)
        spec = TaskSpec("validator", brief, title="Causes of failure", output="report", start=self.latest.change)
        try:
            return await ask_until_usable(crew, key, spec, read)
        except UnusableError:
            return []
