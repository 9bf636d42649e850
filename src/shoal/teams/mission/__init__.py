"""A validation contract before any code, then milestones, each held to cases that the workers never see."""

from pathlib import Path

from pydantic import Field

from shoal import Count, Crew, Role, Section, TaskSpec, Team
from shoal.teams.common import PROMPTS
from shoal.teams.common.asking import UnusableError, require_tools
from shoal.teams.common.tools import title_of
from shoal.teams.mission.planning import TOOLS, Feature, plan_milestones, write_contract
from shoal.teams.mission.suite import FOLDER, REPORT_CAUSE, CaseSuite, weakening


class Options(Section):
    """The table `[teams.mission]`."""

    repairs: int = Field(3, ge=0, description="The most rounds of repair for one milestone.")
    case_time: Count = Field(60, description="The seconds that one case may take.")


async def play(crew: Crew, options: Options) -> None:
    require_tools(crew, "mission", "planner", "validator")
    mission = _Mission(options)
    # The earlier rounds are read back from the journal, at no cost, to have their plan and their suite.
    for each in (*crew.earlier_rounds(), crew):
        await mission.go_on(each)


class _Mission:
    """How far the mission has come. Each round takes it up where the one before stopped."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._suite = CaseSuite(options.case_time)
        self._milestones: list[list[Feature]] = []
        self._built = 0
        self._lacks_cases = self._is_done = False

    async def go_on(self, crew: Crew) -> None:
        if not self._milestones:
            try:
                self._suite.contract = await write_contract(crew)
                self._milestones = await plan_milestones(crew, self._suite.contract)
            except UnusableError as error:
                await crew.undone("end", f"The mission has no plan, so no code was written: {error}.")
                return
        suite, failures, obstacle = self._suite, dict[str, str](), ""
        # A report that cases are lacking may name some, so it is not for a worker to read.
        if self._built and not self._lacks_cases:
            await crew.work("mend", _job(f"{crew.feedback}\n\nThe goal:\n{crew.goal}", "Do what the last round left"))
            failures = await _validate(crew, "mend", suite, self._options)
        while not failures and not obstacle and self._built < len(self._milestones):
            features, number = self._milestones[self._built], self._built + 1
            try:
                failures = await _reach(crew, f"milestone-{number}", features, suite, self._options)
                self._built = number
            except UnusableError as error:
                obstacle = f"Milestone {number} has no cases, so it was not begun: {error}."
        done = f"Milestones done: {self._built - bool(failures)} of {len(self._milestones)}."
        if self._is_done:
            done = "After more work for the judge:"
        self._lacks_cases, self._is_done = bool(obstacle), not (failures or obstacle)
        told = " ".join(filter(None, (done, obstacle, _standing(suite, failures) if self._built else "")))
        if not self._is_done:
            await crew.undone("end", told)
        if self._built:
            # Workers read what is undone, and must not learn where the cases are.
            where = f"The cases are in {FOLDER}/ under the ref of {suite.latest.agent}."
            await crew.note("end", f"{told} {where}" if self._is_done else where)


async def _reach(crew: Crew, key: str, features: list[Feature], suite: CaseSuite, options: Options) -> dict[str, str]:
    claimed = [{name: suite.contract[name] for name in feature.claims} for feature in features]
    await suite.grow(crew, f"{key}-cases", {name: text for each in claimed for name, text in each.items()})
    specs = []
    for feature, assertions in zip(features, claimed, strict=True):
        brief = crew.prompt("worker", "mission-feature", task=feature.task, goal=crew.goal, assertions=assertions)
        specs.append(_job(brief, title_of(feature.task)))
    await crew.together(crew.work(f"{key}-feature-{number}", spec) for number, spec in enumerate(specs, 1))
    return await _validate(crew, key, suite, options)


async def _validate(crew: Crew, key: str, suite: CaseSuite, options: Options) -> dict[str, str]:
    """Run every case so far, and have what fails repaired. Returns what still fails."""
    failures = await suite.failures(crew, f"{key}-run-0")
    for number in range(1, await crew.decide(f"{key}-repairs", options.repairs) + 1):
        if not failures:
            break
        causes, broken = await suite.causes(crew, f"{key}-causes-{number}", failures), suite.broken(failures)
        brief = crew.prompt("worker", "mission-repair", goal=crew.goal, assertions=broken, causes=causes)
        await crew.work(f"{key}-repair-{number}", _job(brief, f"Repair {', '.join(broken)}"))
        failures = await suite.failures(crew, f"{key}-run-{number}")
    return failures


def _job(brief: str, title: str = "") -> TaskSpec:
    """A worker's task. It is apart, since what a run is told of an earlier one includes the validators' reports."""
    return TaskSpec("worker", brief, title=title, apart=True, supervised=True)


def _standing(suite: CaseSuite, failures: dict[str, str]) -> str:
    tested = {case.assertion for case in suite.cases.values()}
    broken = "; ".join(f"{name} ({text[:100]})" for name, text in suite.broken(failures).items())
    untested = ", ".join(name for name in suite.contract if name not in tested)
    parts = (
        f"Cases passing: {len(suite.cases) - len(failures)} of {len(suite.cases)}.",
        broken and f"Still failing: {broken}.",
        untested and f"Never tested: {untested}.",
    )
    return " ".join(filter(None, parts))


MISSION = Team(
    name="mission",
    summary="A contract comes before the code, and validators hold each milestone to cases that workers never see.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts", PROMPTS],
    roles=lambda options: [
        Role("planner", "mission-planner", TOOLS),
        Role("validator", "mission-validator", [REPORT_CAUSE], before_finish=weakening),
        Role("worker", "mission-worker"),
    ],
    play=play,
)
