"""The team API: all that a team's module needs.

A team's `play` is run again from its start when a run is resumed. Work under a key that has finished returns its
stored handoff at once, so a team needs no code for resuming, as long as its keys and choices depend only on what
the crew gave it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from shoal.agents.kit import Kit
from shoal.agents.replies import plain_list
from shoal.agents.tool import Call, Role, Tool, WaitFor
from shoal.core.errors import ToolError, UsageError
from shoal.core.fields import Count, Section, Share, Strings, Word
from shoal.core.protocols import Hub
from shoal.core.record import Analysis, Listing, Slot, Survey
from shoal.core.similarity import likeness
from shoal.core.validation import did_you_mean
from shoal.core.verdict import Verdict, named_after
from shoal.core.work import Handoff, Landing, Outlook, Task, TaskSpec
from shoal.discovery.notebook import is_gain

__all__ = [
    "Call",
    "Count",
    "Crew",
    "Handoff",
    "Listing",
    "Outlook",
    "Role",
    "Section",
    "Share",
    "Strings",
    "Survey",
    "Task",
    "TaskSpec",
    "Team",
    "Tool",
    "ToolError",
    "UsageError",
    "Verdict",
    "WaitFor",
    "Word",
    "is_gain",
    "likeness",
    "named_after",
    "plain_list",
]

OptionsT = TypeVar("OptionsT", bound=Section)
T = TypeVar("T")


@dataclass(frozen=True)
class Crew:
    """A team's handle on one round of a run."""

    goal: str
    agents: int
    """The most that work at once."""
    minimize: bool
    feedback: str
    """What the judge had against the round before, as a prompt. Empty in the first round."""
    opening: Verdict | None
    """How the trunk stood when this round began. None if the run has no check."""
    _round: int
    _hub: Hub
    _kits: Mapping[str, Kit]

    async def work(self, key: str, spec: TaskSpec) -> Handoff:
        try:
            task = await self._hub.open_task(f"{self._round}/{key}", spec)
        except ToolError as error:
            return Handoff("", spec.agent or spec.role, "", problem=str(error))
        return await self._hub.wait_for_task(task.key)

    async def decide(self, key: str, value: T) -> T:
        """`value`, or what was given for `key` before a resume. Use it for whatever depends on the settings."""
        decided: T = await self._hub.decide(f"{self._round}/{key}", value)
        return decided

    async def when(self, key: str, choose: Callable[[Outlook], T | None]) -> T:
        """Wait, at no cost, until `choose` makes something of how the work stands. Its choice outlasts a resume."""
        choice: T | None = await self._hub.recall(f"{self._round}/{key}")
        version = -1
        while choice is None:
            outlook = await self._hub.outlook(version)
            choice, version = choose(outlook), outlook.version
        return await self.decide(key, choice)

    async def once(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        """The same as `decide`, but after a resume `work` is not done again."""
        known: T | None = await self._hub.recall(f"{self._round}/{key}")
        return await self.decide(key, await work()) if known is None else known

    async def survey(self, spec: TaskSpec) -> Survey:
        """What a task like `spec` could see now. This, `analyze` and `suggest` change with time, so use `once`."""
        return await self._hub.research.survey(spec)

    async def analyze(self) -> Analysis:
        return await self._hub.research.analyze()

    async def suggest(self, turn: int) -> tuple[Slot, Listing]:
        """A record to build on. Successive turns get different ones."""
        return await self._hub.research.suggest(turn)

    async def broadcast(self, key: str, spec: TaskSpec, text: str) -> None:
        """Publish a report by the agent of `spec`, which shows other groups its group's best."""
        await self._hub.research.broadcast(f"{self._round}/{key}/broadcast", spec, text)

    async def read(self, path: str) -> str:
        """A text file of the trunk. Empty if there is none."""
        return await self._hub.read(path)

    async def together(self, work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """The results in the order given, whoever finished first."""
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(each) for each in work]
        return [task.result() for task in running]

    async def judge(self, proposal: Handoff) -> Verdict | None:
        return await self._hub.judge(proposal.change) if proposal.change else None

    async def accept(self, proposal: Handoff) -> Landing:
        """Land a proposal, under the same rules and gate as any change."""
        if not proposal.change:
            return Landing("empty")
        return await self._hub.land(accept_key(proposal.task), proposal.task, proposal.change, proposal.summary)

    async def editable_files(self) -> list[str]:
        return [path for path, protected in (await self._hub.paths()).items() if not protected]

    def uses_tools(self, role: str) -> bool:
        """False for a model that replies in plain text, and so cannot call a team's tools."""
        return self._kits[role].model.mode == "tools"

    def prompt(self, role: str, template: str, /, **variables: object) -> str:
        return self._kits[role].templates.render(template, **variables)


def accept_key(task: str) -> str:
    return f"{task}/accept"


@dataclass(frozen=True)
class Team(Generic[OptionsT]):
    name: str
    summary: str
    options: type[OptionsT]
    """The class of its table in the config."""
    prompts: Sequence[Path]
    roles: Callable[[OptionsT], Sequence[Role]]
    """The first is given the goal and makes decisions. The last with no model of its own does follow-up work."""
    play: Callable[[Crew, OptionsT], Awaitable[None]]
    """One round. If the judge does not pass the result, it is called again with the feedback."""
    places: Callable[[OptionsT], int]
    """How many agents work at once, unless the user says."""
    settle: Callable[[OptionsT, int | None], OptionsT] = lambda options, agents: options
    """Fills in options that depend on the user's `agents`."""
    needs_check: bool = False
    competes: bool = False
    """Its candidates become records in the memory and never land. The best verified one is delivered."""
    inherits: Callable[[OptionsT], bool] = lambda options: True
    """Whether the best candidate of earlier runs takes part."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Its defaults for the run's config, such as the mechanisms that it has on."""


def choose_team(teams: Mapping[str, Team[Any]], name: str) -> Team[Any]:
    if team := teams.get(name.replace("_", "-").replace(" ", "-")):
        return team
    raise UsageError(f"There is no team {name!r}.", did_you_mean(name, teams) or f"The teams are {', '.join(teams)}.")
