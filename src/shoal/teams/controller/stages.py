"""The controller's three questions. Each is one reply with no tools, so its prompt is all that the model is told."""

import json
from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from shoal import Count, Crew, Handoff, TaskSpec, Word
from shoal.teams.common.asking import UnusableError, ask_until_usable
from shoal.teams.controller.results import WorkLog

Name = Annotated[str, AfterValidator(lambda name: name.strip().upper())]


class _StageReply(BaseModel):
    def verify(self, results: WorkLog) -> None:
        """Raises UnusableError if it refers to what does not exist."""


class _Finding(BaseModel):
    state: Annotated[Literal["implemented", "broken", "unverified", "unexplored", "dead-end"], Word]
    text: str = Field(min_length=1)
    cites: list[Name] = Field(min_length=1)


class Assessment(_StageReply):
    """The controller's reply on how the work stands."""

    findings: list[_Finding] = Field(min_length=1)

    def verify(self, results: WorkLog) -> None:
        _require("result", (name for finding in self.findings for name in finding.cites), results.by_name)


class Action(BaseModel):
    """A piece of work that the controller proposes."""

    kind: Annotated[Literal["build", "check", "explore"], Word]
    task: str = Field(min_length=1)
    given: list[Name] = []
    agent: str | None = None


class Proposal(_StageReply):
    """The controller's reply on what could be done next."""

    actions: list[Action] = Field(max_length=20)

    def verify(self, results: WorkLog) -> None:
        _require("result", (name for action in self.actions for name in action.given), results.by_name)
        agents = [action.agent for action in self.actions if action.agent]
        _require("worker", agents, results.workers)
        if len(set(agents)) < len(agents):
            raise UnusableError("two actions name the same worker")
        claims = {name for name, result in results.by_name.items() if result.is_claim}
        if any(action.kind == "check" and claims.isdisjoint(action.given) for action in self.actions):
            raise UnusableError("a check must be given the claim that it is to check; to test anything else, explore")


class ActionChoice(_StageReply):
    """The controller's reply on which actions to run, or that it stops."""

    run: list[Count] = []
    stop: bool = False


R = TypeVar("R", bound=_StageReply)


async def ask(
    crew: Crew, cycle: int, stage: str, shape: type[R], known: WorkLog, offered: int = 0, **more: object
) -> R:
    async def read(handoff: Handoff) -> R:
        reply = _parse(handoff.summary, shape)
        reply.verify(known)
        if isinstance(reply, ActionChoice):
            _require("action", map(str, reply.run), map(str, range(1, offered + 1)))
            if reply.stop == bool(reply.run):
                raise UnusableError("either run some actions or stop")
        return reply

    brief = crew.prompt("controller", f"controller-{stage}", goal=crew.goal, **known.shown(), **more)
    spec = TaskSpec("controller", brief, "controller", f"Cycle {cycle}: {stage}", stage, "answer", fresh=True)
    return await ask_until_usable(crew, f"cycle-{cycle}-{stage}", spec, read)


def _parse(text: str, shape: type[R]) -> R:
    """Models put prose or a fence around the object."""
    start = text.find("{", max(0, text.find("```json")))
    try:
        return shape.model_validate(json.JSONDecoder().raw_decode(text[max(0, start) :])[0])
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc'])) or 'the reply'}: {each['msg']}" for each in error.errors()[:5])
        raise UnusableError("; ".join(faults)) from error
    except (ValueError, RecursionError) as error:
        raise UnusableError("the reply holds no complete JSON object") from error


def _require(what: str, named: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(named) - set(known)):
        raise UnusableError(f"there is no {what} {', '.join(unknown)[:200]}")
