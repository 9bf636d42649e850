"""What the `memory` commands share: opening the memory, finding records, and printing them."""

import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVarTuple

from msgspec.structs import asdict

from shoal.api.memory import MemoryLocation
from shoal.cli.views.terminal import show_result
from shoal.cli.views.wording import columns
from shoal.core.errors import ToolError, UsageError
from shoal.core.folders import shoal_home
from shoal.core.record import Listing
from shoal.core.text import listed, one_line
from shoal.git.checkout import locate
from shoal.memory.drawing import SHORT, outcome
from shoal.memory.graph import REPOSITORY
from shoal.memory.memory import Memory
from shoal.memory.sync import clone_writer
from shoal.stored.home import memory_of

Arguments = TypeVarTuple("Arguments")


class Answer(NamedTuple):
    """What a command prints, and its exit code."""

    lines: Iterable[str]
    facts: dict[str, Any]
    """What --json prints."""
    code: int = 0


def answer(
    repo: Path,
    as_json: bool,
    command: Callable[[MemoryLocation, *Arguments], Awaitable[Answer]],
    *arguments: *Arguments,
) -> None:
    root, subfolder = locate(repo)
    if not (root / ".git").exists():
        raise UsageError(f"{root} is not a git repository, so it has no memory.", "Point --repo at one.")
    home = shoal_home(os.environ)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = memory_of(home, root)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def work() -> Answer:
        memory = Memory(folder, clone_writer(folder / REPOSITORY))
        try:
            return await command(MemoryLocation(root, subfolder, home, folder, memory, os.environ), *arguments)
        except ToolError as error:
            raise UsageError(error.message, error.hint) from error
        finally:
            await memory.close()

    lines, facts, code = asyncio.run(work())
    show_result(lines, facts, as_json)
    if code:
        sys.exit(code)


async def find(memory: Memory, given: str) -> Listing:
    prefix = given.strip().lower()
    if not re.fullmatch("[0-9a-f]{1,40}", prefix):
        raise UsageError(f'"{one_line(given, 60)}" is not the start of an id.', "`shoal memory search` lists records.")
    if listing := await memory.find(prefix):
        return listing
    if matches := await memory.starting_with(prefix):
        raise UsageError(f"{prefix} starts several ids, such as {listed(matches)}.", "Give more of it.")
    raise UsageError(f"There is no record {prefix}.", "If another clone has it, use `shoal memory sync REMOTE`.")


async def choose_setup(memory: Memory, evaluator: str | None) -> tuple[Listing | None, list[Listing]]:
    """The evaluator's newest setup, if the memory has any, and that of each other evaluator."""
    newest: dict[str, Listing] = {}
    for setup in await memory.setups():
        newest.setdefault(setup.record.evaluator, setup)
    names = [name for name in newest if name.startswith((evaluator or "").strip().lower())]
    if evaluator is not None and len(names) != 1:
        raise UsageError(
            f'"{one_line(evaluator, 60)}" starts the id of {"several evaluators" if names else "no evaluator"}.',
            f"The memory has {one_line(listed(newest), 300) or 'none'}.",
        )
    chosen = newest.pop(names[0]) if names else None
    return chosen, list(newest.values())


def facts_of(listing: Listing) -> dict[str, Any]:
    derived = {"status": listing.status, "evidence": listing.evidence, "follow_ons": listing.follow_ons}
    return {"id": listing.id, **asdict(listing.record), "score": listing.record.score, **derived}


def table(listings: Sequence[Listing], indent: str = "") -> Iterable[str]:
    rows = [
        (each.id[:SHORT], each.record.kind, outcome(each), one_line(each.record.author, 30), one_line(each.record.text))
        for each in listings
    ]
    return columns(rows, indent)
