"""Getting a result of a fixed shape from a model, with a bounded number of corrections."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from shoal import Crew, Handoff, TaskSpec, UsageError

T = TypeVar("T")

_ATTEMPTS = 3


class UnusableError(Exception):
    """An agent's result cannot be used. The message says why, to the agent and in the end to the user."""


def require_tools(crew: Crew, team: str, *roles: str) -> None:
    for role in roles:
        if not crew.uses_tools(role):
            raise UsageError(
                f"The {team} team's {role} needs a model that calls tools, and its model replies in plain text.",
                f"Name another with --model {role}=MODEL, or use the solo, best-of or lead team.",
            )


async def ask_until_usable(crew: Crew, key: str, spec: TaskSpec, read: Callable[[Handoff], Awaitable[T]]) -> T:
    """What `read` makes of the task's handoff. While it raises UnusableError, the task is given again with the why."""
    attempt, why = spec, ""
    for number in range(1, _ATTEMPTS + 1):
        handoff = await crew.work(f"{key}-try-{number}", attempt)
        if handoff.problem:  # The engine has corrected it as often as it will.
            raise UnusableError(f"{handoff.agent} did not finish: {handoff.problem}")
        try:
            return await read(handoff)
        except UnusableError as error:
            why = str(error)
        start = (handoff.change or spec.start) if spec.output == "propose" else spec.start
        attempt = spec.but(brief=crew.prompt(spec.role, "ask-again", brief=spec.brief, why=why), start=start)
    raise UnusableError(f"the {spec.role} gave nothing usable in {_ATTEMPTS} tries: {why}")
