import asyncio
import posixpath
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace
from pathspec import GitIgnoreSpec

from shoal.cluster.node_loss import despite_losses
from shoal.config.schema.resources import Needs
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError, UsageError
from shoal.core.protocols import CommandResult, Workspace, Workspaces
from shoal.core.text import excerpt, one_line
from shoal.core.work import SUBMODULE, SYMLINK, Change
from shoal.git.store import Store
from shoal.git.tree import Tree, folders_above
from shoal.journal.events import Bisected, Culprit
from shoal.journal.writer import Journal
from shoal.judge.copies import fresh_copy, require_started
from shoal.judge.oracle.failing_sets import FailingSetSearch
from shoal.judge.oracle.mix_scripts import MixScripts, built
from shoal.judge.verdicts.store import settings_digest

MOST_PARTS = 10_000
_OUTPUT = 3000
_GRACE = 60
"""Seconds for a script's own work, beyond the limits that it sets on the user's commands."""


class _CannotBisectError(Exception):
    pass


class Oracle:
    """Finds by bisection which parts of a large job the candidate gets wrong.

    The candidate builds in a copy of the agents' tree. The oracle builds, and every mix is tested, in a trusted copy of
    the starting commit. Only the bytes of the candidate's outputs pass to the trusted copy, and nothing passes back.
    """

    def __init__(
        self, config: Config, journal: Journal, store: Store, workspaces: Workspaces, start: str, subfolder: str
    ) -> None:
        self.busy = 0
        """The number of bisections under way or waiting."""
        self._config, self._build_timeout = config.oracle, config.check.timeout
        self._journal, self._workspaces = journal, workspaces
        self._start, self._start_tree = start, store.tree(start)
        self._names = _find_parts(config.oracle.parts, self._start_tree, subfolder)
        self.parts = frozenset(posixpath.join(subfolder, name) for name in self._names)
        """The parts' paths from the repository's root. Commands and culprits name them from the working folder."""
        self._scripts = MixScripts(config.oracle, self._names)
        self._needs = config.resources.get("check")
        self._settings = settings_digest(config, "oracle", more=self._build_timeout)[:12]
        self._stored = {event.key.rpartition("/")[0]: event for event in journal.events(Bisected)}
        self._lock = asyncio.Lock()

    async def require_sound(self) -> None:
        """Raise UsageError unless the test passes with every part built by the oracle."""
        try:
            async with self._copy(Change(self._start, {})) as trusted:
                await self._build_with_oracle(trusted)
        except _CannotBisectError as error:
            raise UsageError(
                f"Oracle bisection cannot work, because {error}\n",
                "With the oracle alone, every part must build and the test must pass. See the commands under [oracle].",
            ) from None

    def known(self, tree: Tree) -> Bisected | None:
        """The widest bisection of `tree` so far."""
        return self._stored.get(self._key(tree))

    async def bisect(self, tree: Tree, most: int) -> Bisected:
        """Up to `most` smallest failing sets, no two with a part in common. Journalled, and cached by tree."""
        if known := self._answer(tree, most):
            return known
        self.busy += 1
        try:
            async with self._lock:
                if known := self._answer(tree, most):
                    return known
                try:
                    found = await despite_losses(lambda: self._search(tree, most))
                except _CannotBisectError as error:
                    found = Bisected(culprits=[], problem=str(error))
                found = replace(found, key=f"{self._key(tree)}/{most}")
                await self._journal.commit(found)
                self._stored[self._key(tree)] = found
                return found
        finally:
            self.busy -= 1

    def recipe(self, culprit: Culprit) -> str:
        """A bash script that tries the culprit's mix in an agent's own copy, and exits 0 once it passes."""
        return self._scripts.recipe(culprit.parts, f"shoal-mix-{self._settings}")

    def _answer(self, tree: Tree, most: int) -> Bisected | None:
        """An earlier result, if it has enough culprits, or ended before it had all that it was asked for."""
        known = self.known(tree)
        if known and (len(known.culprits) >= most or len(known.culprits) < int(known.key.rpartition("/")[2])):
            return replace(known, culprits=known.culprits[:most])
        return None

    async def _search(self, tree: Tree, most: int) -> Bisected:
        async with self._copy(self._with_original_parts(tree)) as copy:
            unbuilt = await self._build_with_candidate(copy, most)
            if len(unbuilt) >= most:
                return Bisected(culprits=_as_culprits(unbuilt))
            async with self._copy(Change(self._start, {})) as trusted:
                oracle = await self._build_with_oracle(trusted)
                unbuilt |= await self._carry(copy, trusted, [name for name in self._names if name not in unbuilt])
                search = FailingSetSearch(lambda chosen: self._test(trusted, oracle, chosen))
                pool = [name for name in self._names if name not in unbuilt]
                found, problem = await search.culprits(pool, most - len(unbuilt))
        return Bisected(culprits=[*_as_culprits(unbuilt), *found][:most], problem=problem, trials=search.trials)

    async def _build_with_candidate(self, copy: Workspace, most: int) -> dict[str, str]:
        """How it fails on each part that it cannot build. It stops after `most` of those."""
        if self._config.build and (failure := await _run(copy, self._config.build, self._build_timeout)):
            raise _CannotBisectError(f"the candidate's own build {failure}")
        unbuilt: dict[str, str] = {}
        first = 0
        while first < len(self._names) and len(unbuilt) < most:
            at, failure = await self._build(copy, self._config.with_candidate, _candidate_folder(copy), first)
            if not failure:
                break
            unbuilt[self._names[at]], first = f"The candidate cannot build it. The command {failure}", at + 1
        return unbuilt

    async def _build_with_oracle(self, trusted: Workspace) -> str:
        """Build every part. Returns the outputs' folder, which no candidate can guess for a linker script."""
        folder = f"{trusted.scratch}/shoal-{secrets.token_hex(16)}"
        at, failure = await self._build(trusted, self._config.with_oracle, folder, 0)
        if failure:
            raise _CannotBisectError(f"the oracle cannot build {one_line(self._names[at], 200)}. The command {failure}")
        if failure := await self._test(trusted, folder, []):
            raise _CannotBisectError(f"the mix that is all the oracle's does not pass. {failure}")
        return folder

    async def _build(self, copy: Workspace, command: str, folder: str, first: int) -> tuple[int, str]:
        """Build in one sandbox, from position `first` until a part fails. Returns its position, and how it fails."""
        left = len(self._names) - first
        script = self._scripts.build(command, folder, first)
        failure = await _run(copy, script, left * (self._config.timeout + 1) + _GRACE)
        done = 0
        with suppress(ToolError, ValueError):
            done = int(await copy.read(f"{folder}.at"))
        return first + (done if 0 <= done < left else 0), failure

    async def _carry(self, copy: Workspace, trusted: Workspace, names: Sequence[str]) -> dict[str, str]:
        """Move the candidate's outputs to the trusted copy. Returns those that cannot be taken, and why."""
        lost = {}
        for name in names:
            try:
                data = await copy.read(built(_candidate_folder(copy), name))
            except ToolError as error:
                lost[name] = f"The candidate's output cannot be used. {error}"
            else:
                await trusted.write(built(_candidate_folder(trusted), name), data)
            await asyncio.sleep(0)  # Neither call yields, and there may be thousands.
        return lost

    async def _test(self, trusted: Workspace, oracle: str, chosen: Sequence[str]) -> str:
        script = self._scripts.test(oracle, _candidate_folder(trusted), f"{trusted.scratch}/shoal-mix", chosen)
        failure = await _run(trusted, script, self._config.timeout + _GRACE, self._needs)
        return failure and f"The test {failure}"

    def _with_original_parts(self, tree: Tree) -> Change:
        folders = {folder for part in self.parts for folder in folders_above(part)}
        files = {
            path: entry
            for path, entry in self._start_tree.diff(tree).items()
            if path not in folders and self.parts.isdisjoint([path, *folders_above(path)])
        }
        return Change(self._start, files)

    @asynccontextmanager
    async def _copy(self, change: Change) -> AsyncIterator[Workspace]:
        async with fresh_copy(self._workspaces, change) as copy:
            if copy.setup and (failure := _failure(copy.setup)):
                raise _CannotBisectError(f"the setup command {failure}")
            yield copy

    def _key(self, tree: Tree) -> str:
        return f"{tree.oid}/{self._settings}"


def _find_parts(patterns: Sequence[str], start: Tree, subfolder: str) -> list[str]:
    prefix = posixpath.join(subfolder, "")
    files = [
        path.removeprefix(prefix)
        for path, entry in start.walk()
        if path.startswith(prefix) and entry.mode not in (SYMLINK, SUBMODULE)
    ]
    names: set[str] = set()
    for pattern in map(str.strip, patterns):
        glob = pattern.removeprefix("!")
        try:
            spec = GitIgnoreSpec.from_lines([glob.removeprefix(".") if glob.startswith("./") else glob])
        except ValueError as error:
            raise UsageError(f"The pattern {pattern!r} of oracle.parts is not a valid glob.") from error
        if not (matched := set(spec.match_files(files))):
            raise UsageError(
                f"The pattern {pattern!r} of oracle.parts matches no file of the starting commit.",
                'Write it from the working folder, as in "program/*.c". Git must not ignore the files.',
            )
        names = names - matched if pattern.startswith("!") else names | matched
    if not 0 < len(names) <= MOST_PARTS:
        raise UsageError(f"oracle.parts matches {len(names):,} files.", f"Make it match from 1 to {MOST_PARTS:,}.")
    return sorted(names)


def _candidate_folder(copy: Workspace) -> str:
    return f"{copy.scratch}/shoal-candidate"


def _as_culprits(unbuilt: dict[str, str]) -> list[Culprit]:
    return [Culprit((name,), output) for name, output in unbuilt.items()]


async def _run(copy: Workspace, script: str, timeout: float, needs: Needs | None = None) -> str:
    # Cut twice, because the first cut names a file that goes with the copy.
    return _failure(await copy.run(script, timeout, 2 * _OUTPUT, needs=needs))


def _failure(ended: CommandResult) -> str:
    """The end of a sentence about a command, then its output. Empty if it passed."""
    require_started("A command", ended)
    if not ended.code and not ended.killed:
        return ""
    return f"{ended.killed or f'exits with {ended.code}'}.\n{excerpt(ended.output, _OUTPUT)}".strip()
