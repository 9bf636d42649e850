"""What a team can find out about the code with no agent: a command's output, the files that match, and a diff."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace
from pathspec import GitIgnoreSpec

from shoal.core.errors import ToolError, UsageError
from shoal.core.protocols import CommandResult
from shoal.core.text import encode, excerpt, one_line
from shoal.core.work import Change, Entry, Handoff
from shoal.git.diff import Diff
from shoal.git.tree import PathClashError
from shoal.run.wiring import RunServices

_MOST_OUTPUT = 2**20
_MOST_BYTES_COMPARED = 2**21
_COULD_NOT_RUN = 126


class Inspection:
    def __init__(self, services: RunServices) -> None:
        self._services = services
        self._copies = asyncio.Semaphore(services.plan.agents)

    async def run(self, script: str, over: Sequence[Change], timeout: float | None, limit: int | None) -> CommandResult:
        services, limits = self._services, self._services.plan.config.limits
        head = services.trunk.head
        tree = head.tree
        try:
            for change in over:
                tree = tree.edit(change.files)
        except PathClashError as clash:
            return CommandResult(_COULD_NOT_RUN, f"The command could not be run. {clash} is both a file and a folder.")
        timeout = min(timeout or limits.command_time, limits.max_command_time)
        async with self._copies:
            await services.journal.flush()
            try:
                copy = await services.workspaces.open("", Change(head.oid, head.tree.diff(tree)))
                try:
                    ended = await copy.run(script, timeout, min(limit or limits.output, _MOST_OUTPUT))
                finally:
                    await copy.remove()
            except ToolError as error:
                return CommandResult(_COULD_NOT_RUN, f"The command could not be run. {error}")
        if ended.code and copy.setup and copy.setup.code:
            cause = f"The setup command had failed:\n{excerpt(copy.setup.output, 2000)}"
            return replace(ended, output=f"{ended.output}\n{cause}")
        return ended

    def diff(self, handoff: Handoff, limit: int) -> str:
        services = self._services
        if handoff.change:
            before, files = services.store.tree(handoff.change.base), handoff.change.files
        elif handoff.commit:
            before = services.trunk.parent(handoff.commit).tree
            files = before.diff(services.store.tree(handoff.commit))
        else:
            return ""
        return self.patches({path: (before.file(path), entry) for path, entry in files.items()}, limit)

    def patches(self, versions: Mapping[str, tuple[Entry | None, Entry | None]], limit: int) -> str:
        """The diff from the first version of each path to the second."""
        local = self._services.context.local
        lines = (line for path in sorted(versions) for line in self._patch(local(path), *versions[path]))
        return excerpt(encode("".join(lines)).decode(), limit)

    def _patch(self, path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
        name = one_line(path, 1000)
        yield f"--- {f'a/{name}' if old else '/dev/null'}\n+++ {f'b/{name}' if new else '/dev/null'}\n"
        if old and new and old.mode != new.mode:
            yield f"Its mode goes from {old.mode:o} to {new.mode:o}.\n"
        before, after = (self._services.store.content(entry) for entry in (old, new))
        if max(len(before), len(after)) > _MOST_BYTES_COMPARED:
            yield f"Too large to compare: it goes from {len(before):,} to {len(after):,} bytes.\n"
            return
        diff = Diff(before, after)
        if diff.is_binary:
            yield f"Binary: it goes from {len(before):,} to {len(after):,} bytes.\n"
        yield from diff.text()


def matching(paths: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Patterns are read as in a .gitignore."""
    try:
        spec = GitIgnoreSpec.from_lines(pattern.strip().removeprefix("./") for pattern in patterns)
    except ValueError as error:
        raise UsageError(f"{error}.", 'Write a pattern such as "src/**/*.py".') from error
    return sorted(path for path in paths if spec.match_file(path))
