"""The relay's options, and the queue that follows from them. No model has a say in it."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field, model_validator

from shoal import Crew, Section, Strings, UsageError
from shoal.teams.relay.printed import printed_lines

MOST_ITEMS = 2000
_MOST_DETAIL = 6000

Item = list[str]
"""An item's name, and the lines that say what is wrong with it."""


class Options(Section):
    """The table `[teams.relay]`."""

    files: Strings = Field([], description="Patterns. Each file that matches is an item.")
    command: str = Field("", description="A command that prints an item a line. It runs again in each round.")
    pilot: int = Field(3, ge=0, description="How many items go first. The rest start only if those went well.")

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if self.files and self.command.strip():
            raise ValueError("give files or command, not both")
        return self


async def make_queue(crew: Crew, options: Options) -> list[Item]:
    if options.command.strip():
        items, lack = await _printed(crew, options.command), "its command printed nothing"
    elif options.files and (undone := await crew.earlier("undone")) is not None:
        items, lack = undone, ""
    elif options.files:
        items = [[path, ""] for path in await crew.files("files", options.files, editable=True)]
        lack = f"no file that may be changed matches {', '.join(options.files)}"
    else:
        items, lack = _failing_tests(crew), "it was given none, and no check names a failing test"
    if not items and crew.feedback:
        items = _failing_tests(crew) or [["What the judge found", crew.feedback]]
    if not items:
        raise UsageError(
            f"The relay team has no queue: {lack}.",
            "Set teams.relay.files to patterns such as 'src/**/*.py', or teams.relay.command to one that prints "
            "an item a line, or give a --check whose tests fail.",
        )
    if len(items) > MOST_ITEMS:
        raise UsageError(
            f"The relay team's queue has {len(items):,} items, and the most is {MOST_ITEMS:,}.",
            "Narrow teams.relay.files or teams.relay.command, and do the rest in another run.",
        )
    return items


async def _printed(crew: Crew, command: str) -> list[Item]:
    try:
        return _grouped(await printed_lines(crew, command))
    except UsageError as problem:
        if not crew.feedback:
            raise
        await crew.note("command", f"{problem} This round works from the feedback instead.")
        return []


def _failing_tests(crew: Crew) -> list[Item]:
    failing = crew.opening.failing if crew.opening else {}
    return _grouped((test.partition("::")[0], f"{test}: {why}") for test, why in sorted(failing.items()))


def _grouped(lines: Iterable[tuple[str, str]]) -> list[Item]:
    """One item for each name, since two items about one file would only conflict."""
    groups: dict[str, list[str]] = {}
    for name, line in lines:
        groups.setdefault(name, []).extend([line] if line != name else [])
    texts = {name: "\n".join(group) for name, group in groups.items()}
    return [[name, text[:_MOST_DETAIL] + "\n[cut]" * (len(text) > _MOST_DETAIL)] for name, text in texts.items()]
