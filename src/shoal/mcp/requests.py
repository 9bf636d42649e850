"""What a caller may say. Anything else is refused, so no setting of the user's can be reached from here."""

from typing import Annotated

from pydantic import Field

from shoal.config.schema.fields import Count, Dollars, Seconds, Section, Strings
from shoal.teams import TEAMS

_Text = Annotated[str, Field(max_length=30_000, pattern=r"\S")]
_Name = Annotated[str, Field(max_length=200)]
_TIME = 'A limit on working time: seconds, or text such as "45m" or "4h".'


class Nothing(Section):
    """No arguments."""


class Start(Section):
    """The run to start."""

    goal: _Text = Field(
        description="What the team is to do. It sees this and what is committed, not your conversation."
    )
    team: _Name | None = Field(None, description=f"One of {', '.join(TEAMS)}.")
    agents: Count | None = Field(None, description="The most agents at work at once.")
    check: _Text | None = Field(
        None, description="A shell command that exits 0 when the goal is met. Default: the project's own tests."
    )
    no_check: bool = Field(False, description="Run no check, not even the project's own tests.")
    score: _Text | None = Field(None, description="A shell command that prints a number on its last line.")
    minimize: bool = Field(False, description="A lower score is better.")
    protect: Strings = Field([], max_length=100, description="Globs of files that agents may not change.")
    include: Strings = Field([], max_length=100, description="Uncommitted files or folders that the team is to have.")
    time: Seconds | str | None = Field(None, description=_TIME)
    budget: Dollars | None = Field(None, description="The cap, in US dollars. Default: up to all that is left.")


class AboutRun(Section):
    """The run to look at."""

    run: _Name = Field("", description="A run's id, or its start. Default: the newest run.")


class Steer(AboutRun):
    """The run to steer."""

    run: _Name = Field("", description="A run's id, or its start. Default: the run that is going.")


class Resume(AboutRun):
    """The run to resume, and its new limits."""

    budget: Dollars | None = Field(None, description="The new total cap in US dollars, with what is already spent.")
    time: Seconds | str | None = Field(None, description=f"{_TIME} It is the new total.")


class Wait(AboutRun):
    """The run to wait for, and where to read on from."""

    cursor: int = Field(0, ge=0, lt=2**53, description="From the last answer about this run. 0 is its beginning.")
    timeout: float = Field(45, ge=0, le=600, description="The most seconds to wait.")


class Review(AboutRun):
    """The run to review."""

    task: _Name | None = Field(None, description="Only this task, by its number or agent, with its patch.")


class Message(Steer):
    """A message to a run's agents."""

    text: _Text
    to: _Name = Field("", description="An agent's name. Default: the team's top agents.")


class Search(Section):
    """A search of the memory."""

    query: Annotated[str, Field(max_length=2000)] = Field("", description="Words. Default: the newest records.")
    kind: _Name = Field("", description="Only records of this kind, such as result or insight.")
    most: int = Field(10, ge=1, le=50)


class Show(Section):
    """The record to show."""

    record: _Name = Field(description="A record's id, or its start.")


class Analyze(Section):
    """The evaluator whose records to analyze."""

    evaluator: _Name | None = Field(None, description="Its id or the start of it. Default: the newest.")
