"""The errors of a user's team, which are reported with their line and never as a bug in Shoal."""

import sqlite3
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from shoal import Role, ShoalError, Task, Team, UsageError, WaitFor

T = TypeVar("T")

_SHOAL = Path(__file__).parents[2]


@contextmanager
def blaming(what: str, kind: type[ShoalError] = UsageError, hint: str = "") -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as raised:
        error: BaseException = raised
        frames = list(traceback.extract_tb(error.__traceback__))
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
            frames += traceback.extract_tb(error.__traceback__)
        is_the_systems = isinstance(error, OSError | sqlite3.Error) and _is_ours(frames[-1].filename)
        if isinstance(error, ShoalError) or is_the_systems:
            raise
        raise kind(f"{what} failed{_where_and_why(error, frames)}", hint) from error


def _where_and_why(error: BaseException, frames: Sequence[traceback.FrameSummary]) -> str:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f" at {error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}."
    outside = [
        frame
        for frame in frames
        if not _is_ours(frame.filename) and "importlib" not in frame.filename and "contextlib" not in frame.filename
    ]
    # The first file that Shoal called into is the team's. What lies deeper may be a library.
    own = [frame for frame in outside if frame.filename == outside[0].filename]
    where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
    return f"{where}: {type(error).__name__}: {str(error)[:1000].rstrip('.')}."


def _is_ours(file: str) -> bool:
    return Path(file).is_relative_to(_SHOAL)


def with_own_errors(team: Team[Any]) -> Team[Any]:
    """`team`, with each of its functions checked for what it returns, and blamed for its own errors."""
    what = f"The team {team.name}"

    def in_the_run(function: Callable[..., Awaitable[T]], tool: str = "") -> Callable[..., Awaitable[T]]:
        async def blamed(*arguments: object) -> T:
            with blaming(what, ShoalError, "Correct it, then resume."):
                result = await function(*arguments)
                is_wait = isinstance(result, WaitFor) and isinstance(result.task, Task)
                if tool and not (isinstance(result, str) or is_wait):
                    raise TypeError(f"its tool {tool} returned {result!r:.80}, and not text or WaitFor(task)")
                return result

        return blamed

    def roles(options: object) -> list[Role]:
        own = list(team.roles(options))
        _require_sound(what, own)
        return [
            replace(
                role,
                tools=[replace(tool, run=in_the_run(tool.run, tool.name)) for tool in role.tools],
                before_finish=role.before_finish and in_the_run(role.before_finish),
            )
            for role in own
        ]

    def places(options: object) -> int:
        if not isinstance(count := team.places(options), int) or count < 1:
            raise UsageError(f"{what} has {count!r} places.", "Let `places` return a whole number above 0.")
        return count

    if not callable(team.roles):
        raise UsageError(f"{what} has roles that are not a function.", "Write roles=lambda options: [Role(...)].")
    at_once = blaming(what)
    blamed = replace(team, settle=at_once(team.settle), inherits=at_once(team.inherits))
    return replace(blamed, roles=at_once(roles), places=at_once(places), play=in_the_run(team.play))


def _require_sound(what: str, roles: Sequence[Role]) -> None:
    if all(role.model or role.borrows_model for role in roles):
        raise UsageError(f"{what} needs a role that neither names a model nor borrows one.")
    for tool in (tool for role in roles for tool in role.tools):
        if not (isinstance(tool.arguments, type) and issubclass(tool.arguments, BaseModel)):
            raise UsageError(f"{what} has a tool, {tool.name}, whose arguments are not a pydantic class.")
        tool.schema()  # A type that JSON cannot hold fails here.
