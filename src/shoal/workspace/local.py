"""Workspaces on this machine. Each gets its files on first use, and its commands run in the run's sandbox."""

import asyncio
import math
import os
import posixpath
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from shoal.config.schema.resources import Needs
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.core.protocols import CommandResult, Service, Snapshot
from shoal.core.text import encode, listed
from shoal.core.work import Change
from shoal.git.store import Store
from shoal.sandbox.factory import Command, Mount, Sandbox
from shoal.sandbox.mounts import paths
from shoal.sandbox.network.connections import serving
from shoal.sandbox.process.jobs import Jobs
from shoal.workspace.background import Background
from shoal.workspace.builds.cache import BuildCache
from shoal.workspace.builds.go_cache import GoCache
from shoal.workspace.case_runner import CaseRunner
from shoal.workspace.checkout.edits import Edits
from shoal.workspace.checkout.folder import Checkout, Layout
from shoal.workspace.checkout.ignore import ALWAYS_IGNORED
from shoal.workspace.checkout.overlay import Overlay
from shoal.workspace.checkout.pool import CheckoutPool
from shoal.workspace.checkout.scan import CLOCK_TICK
from shoal.workspace.manifests import Manifests
from shoal.workspace.output import as_tool_error, take_output
from shoal.workspace.reference.program import Reference
from shoal.workspace.setup import Setup, after_setup

_SETUP_OUTPUT = 4000
_MOST_IGNORED = 100
_GO_CACHE = ".gocache"


def build_folders(config: Config, subfolder: str, shared: Sequence[str]) -> list[str]:
    declared = (posixpath.join(subfolder, each) for each in config.builds.folders)
    return [each for each in declared if not any(PurePosixPath(each).is_relative_to(path) for path in shared)]


class LocalWorkspaces:
    def __init__(
        self,
        folder: Path,
        store: Store,
        sandbox: Sandbox,
        config: Config,
        subfolder: str,
        shared: Sequence[str],
        reference: Reference | None = None,
    ) -> None:
        """`folder` holds `work/`, which is rebuilt from the journal, and the owners' `scratch/` and `output/`."""
        self.folder, self.sandbox, self.config, self.reference = folder, sandbox, config, reference
        self.objects = Mount(store.path / "objects", Path("/shoal/objects"))
        ignored, size_limit = [*ALWAYS_IGNORED, *config.ignore, *config.outputs.paths], config.limits.file_size
        builds, objects = build_folders(config, subfolder, shared), sandbox.seen_at(self.objects)
        self.layout = Layout(store, subfolder, frozenset(shared), ignored, size_limit, objects, builds)
        self.manifests = Manifests(config)
        self.stock = CheckoutPool(folder / "work", self.layout)
        self.go_cache = GoCache(folder / "work" / "go-cache")

    async def open(
        self, owner: str, change: Change, shared: bool = False, setup: bool = True, warm: bool = False
    ) -> "LocalWorkspace":
        """An ownerless copy builds clean unless it is `warm`: then it starts from a seed, and may leave one."""
        is_overlay = self.config.workspaces == "overlay" and bool(owner) and not shared
        workspace = LocalWorkspace(self, owner, change, is_overlay, warm)
        try:
            if setup:
                await workspace.prepare()
        except BaseException:
            await workspace.remove()
            raise
        return workspace

    def trust(self, start: str) -> None:
        """Let later checks reuse what Go compiles for the commit `start`."""
        self.go_cache.trusted = start

    def keep_builds(
        self, name: str, has_landed: Callable[[str], bool], tell: Callable[[str], None]
    ) -> BuildCache | None:
        """Start `warm` copies and agents' workspaces from earlier builds. Returns None where that cannot be done."""
        pool = self.stock
        if self.config.sandbox == "none":
            tell("Builds start cold: without the sandbox each copy has a path of its own, and builds remember theirs.")
        elif self.layout.builds:
            folder = self.folder / "builds" / name
            pool.seeds = BuildCache(folder, self.config, self.layout, pool.in_thread, has_landed, tell)
        return pool.seeds


class LocalWorkspace:
    def __init__(self, site: LocalWorkspaces, owner: str, change: Change, is_overlay: bool, warm: bool) -> None:
        self._site, self._stock, self._store = site, site.stock, site.layout.store
        self._owner, self._is_overlay = owner, is_overlay
        self._folder = site.stock.new_path(owner or "copy")
        self._files = self._folder / "files"
        self._scratch = site.folder / "scratch" / owner if owner else self._folder / "scratch"
        output = site.folder / "output" / owner if owner else self._folder / "output"
        self._output = Mount(output, Path("/shoal/output"))
        self._checkout: Checkout | None = None
        self._using = asyncio.Lock()
        """Held while Shoal works on the files, and while an overlay is mounted."""
        self._commands = 0
        self._hosted: set[Path] = set()
        """The sockets of the agent programs that are running here."""
        self._backgrounds: dict[str, Background] = {}
        """By task."""
        self._idle = asyncio.Event()
        self._is_warm = warm or bool(owner)
        self._leaves_seed = warm and not owner
        self._is_start = not owner and change == Change(site.go_cache.trusted, {})
        self._edits = Edits(self._store, site.stock, change)
        self._setup = Setup(site.manifests, self._edits, self._execute_setup, for_agent=bool(owner))
        self._settled_at = 0.0
        """From then on, a write gives a file a later time stamp than Shoal's own did."""
        self._has_run = self._was_cut_off = False
        self._seen_root, scratch = site.sandbox.roots(self._files, self._scratch)
        self.scratch = str(scratch)
        self.setup: CommandResult | None = None

    async def prepare(self) -> None:
        if self._site.config.setup:
            async with self._using:
                await self._setup.run(await self._made())

    async def run(
        self,
        script: str,
        timeout: float,
        limit: int,
        env: Mapping[str, str] | None = None,
        needs: Needs | None = None,
        services: Mapping[str, Service] | None = None,
        task: str = "",
        background: bool = False,
    ) -> CommandResult:
        async with AsyncExitStack() as using, AsyncExitStack() as hosting:
            await using.enter_async_context(self._using)
            # Setup waits for running commands to end, and one with services may be waiting for this one.
            notice = await self._set_up_again(limit // 3) if self._owner and not self._hosted else ""
            if background:
                await self._prepare_background(task)
            given, script, beside = script, await self._readied(script), self._backgrounds.get(task)
            ports = await hosting.enter_async_context(serving(services or {}, self._folder))
            self._hosted.update(ports.values())
            hosting.callback(self._hosted.difference_update, ports.values())
            if not self._is_overlay:
                await using.aclose()
            room = max(limit - len(encode(notice)), limit // 2)
            if beside:
                await beside.settle()
            if beside and background:
                ended = await beside.start(script, given, timeout, room)
            elif beside and beside.is_running and not needs:
                ended = await beside.run(script, timeout, room)
            else:
                ended = await self._execute(script, timeout, room, env, needs, ports, gets_services=True)
        news = await beside.news(limit // 4) if beside else ""
        return CommandResult(ended.code, notice + ended.output + news + await self._hold_build_cap(), ended.killed)

    async def end_background(self, task: str) -> list[str]:
        if not (background := self._backgrounds.get(task)):
            return []
        await background.end("your work was to be handed in")
        if not background.has_failed_unnoticed:  # One that was ended just now has failed too.
            return []
        async with self._using:
            await self._look()
            before, background.files_before = background.files_before, self._edits.as_found()
            return self._edits.changed_by_commands(self._checkout, before) if self._checkout else []

    async def _prepare_background(self, task: str) -> None:
        await self._made()
        await self._look()
        if isinstance(overlay := self._checkout, Overlay):  # Its folders must not change while it is mounted.

            def flatten() -> None:  # The thread sets these, since it finishes even if this is cancelled.
                self._checkout, self._is_overlay = overlay.flattened(), False

            try:
                with as_tool_error("copy", "the workspace"):
                    await self._stock.in_thread(flatten)
            finally:
                overlay.lower.users -= not self._is_overlay
        files = self._edits.as_found()
        background = self._backgrounds.setdefault(task, Background(self._open_jobs, self._new_output_file, files))
        if not background.is_running:
            background.files_before = files

    def _open_jobs(self) -> Jobs:
        mount = Mount(self._folder / f"jobs-{secrets.token_hex(4)}", Path("/shoal/jobs"))
        execute = partial(self._execute, timeout=math.inf, limit=_SETUP_OUTPUT, gets_services=True, jobs=mount)
        return Jobs(mount.source, self._site.sandbox.seen_at(mount), execute)

    async def end_all_background(self, why: str) -> None:
        for background in list(self._backgrounds.values()):
            await background.end(why)

    async def _set_up_again(self, limit: int) -> str:
        """If it is due. Returns what the agent is told."""
        if not self.setup:
            return ""
        await self._look()
        if not (cause := self._setup.why_due()):
            return ""
        await self.end_all_background("setup had to run again")
        if self._commands:  # What another agent's command writes must not pass for setup's.
            await self._idle.wait()
            await self._look()
        return after_setup(cause, await self._setup.run(await self._made()), limit)

    async def _execute_setup(self) -> CommandResult:
        config, script = self._site.config, await self._readied(self._site.config.setup or "")
        self.setup = await self._execute(script, config.limits.max_command_time, _SETUP_OUTPUT)
        return self.setup

    async def _hold_build_cap(self) -> str:
        """After an agent's command. Returns what it is told."""
        if not (seeds := self._stock.seeds) or not self._owner or self._commands:
            return ""
        async with self._using:
            if not self._checkout or self._commands or await seeds.settle(self._checkout.root):
                return ""
        self._setup.lose(cleared := f"what was built in {listed(self._site.config.builds.folders, 3)} was removed")
        return f"\n[The run's build folders have outgrown their cap, so {cleared}. Build and run in one command.]"

    async def _readied(self, script: str) -> str:
        checkout, base = await self._made(), self._edits.change.base
        if checkout.git_head != base or not self._has_run:
            await self._store.publish()
        if checkout.git_head != base:
            # The agent owns this .git, so only a command in the sandbox may touch it.
            script = f"git reset -q {base} >/dev/null 2>&1\n{script}"
            checkout.untracked.index.untracked = frozenset()  # What it was told to keep leaves the index, and stays.
        if (unsettled := self._settled_at - time.monotonic()) > 0:
            await asyncio.sleep(unsettled)
        checkout.git_head, self._has_run = base, True
        return script

    async def _execute(
        self,
        script: str,
        timeout: float,
        limit: int,
        env: Mapping[str, str] | None = None,
        needs: Needs | None = None,
        ports: Mapping[str, Path] | None = None,
        gets_services: bool = False,
        jobs: Mount | None = None,
    ) -> CommandResult:
        site, (log, seen) = self._site, self._new_output_file()
        go_cache = next((each for each in site.layout.builds if posixpath.basename(each) == _GO_CACHE), None)
        caches = {"GOCACHE": str(self._seen_root / go_cache)} if go_cache else {}
        command = Command(
            script,
            self._files,
            site.layout.subfolder,
            self._scratch,
            log,
            timeout,
            (self._output, site.objects, *filter(None, [jobs])),
            {**caches, **(env or {})},
            self._checkout.lower.root if isinstance(self._checkout, Overlay) else None,
            owner=self._owner,
            needs=needs,
            ports=ports or {},
            gets_services=gets_services,
            is_agent=bool(ports),
            holds_jobs=bool(jobs),
        )
        self._commands += 1
        self._idle.clear()
        ended = None
        try:
            if site.reference and self._owner:
                ended = await site.reference.run_with_stub(site.sandbox, command)
            else:
                ended = await site.sandbox.run(command)
        finally:
            self._commands -= 1
            self._edits.written = None
            self._was_cut_off |= not ended or bool(ended.killed)
            if jobs and not ended:  # That is how it usually ends.
                log.unlink(missing_ok=True)
            if not self._commands:
                self._idle.set()
        return CommandResult(ended.code, take_output(log, limit, seen), ended.killed)

    async def case_runner(self) -> CaseRunner:
        """For running cases here. It lasts until the workspace is removed."""
        async with self._using:
            await self._made()
        self._edits.written = None
        return CaseRunner(self._site.sandbox, self._files, self._site.layout.subfolder, self._scratch, self._folder)

    async def read(self, path: str) -> bytes:
        root, inner = self._locate(path, writing=False)
        with as_tool_error("read", path):
            if root is not self._files:
                return paths.read_file(root, inner, self._site.layout.size_limit)
            async with self._using:
                return (await self._made()).read(inner)

    async def write(self, path: str, data: bytes) -> None:
        root, inner = self._locate(path, writing=True)
        with as_tool_error("write", path):
            if root is not self._files:
                root.mkdir(parents=True, exist_ok=True)
                paths.write_file(root, inner, data)
                return
            async with self._using:
                checkout = await self._made()
                self._leaves_seed = self._is_start = False
                written, self._edits.written = self._edits.written, None
                if checkout.write(inner, data) and written is not None:
                    self._edits.written = written | {inner}
                self._edits.by_hand[inner] = hash(data)

    async def keep_text(self, text: str) -> str:
        file, seen = self._new_output_file()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(encode(text))
        return seen

    async def snapshot(self) -> Snapshot:
        async with self._using:
            await self._look()
            overlooked = sorted(self._checkout.untracked.overlooked) if self._checkout else []
            here = f"/{self._site.layout.subfolder}"
            return self._edits.snapshot([posixpath.relpath(f"/{path}", here) for path in overlooked[:_MOST_IGNORED]])

    async def checkout(self, change: Change) -> None:
        async with self._using:
            if checkout := self._checkout:
                before, unsaved = self._store.tree_with(self._edits.change), self._edits.unsaved
                with as_tool_error("update", "the workspace"):
                    files = await self._stock.move(checkout, before, change, lambda: not self._commands, unsaved)
                for background in self._backgrounds.values():
                    background.files_before = background.files_before.edit(files)
                if files:
                    self._settled_at = time.monotonic() + CLOCK_TICK
                    if unsaved or any(path.endswith(".gitignore") for path in files):
                        self._edits.written = None
            self._edits.change, self._is_start = change, False

    async def remove(self) -> None:
        await self.end_all_background("the workspace was given up")
        checkout, self._checkout = self._checkout, None
        if checkout:
            # A build that was cut off may have left half a file that looks up to date.
            if self._leaves_seed and not self._was_cut_off and self._stock.seeds:
                await self._stock.seeds.keep(checkout, self._store.tree_with(self._edits.change))
            if self._is_start and not self._was_cut_off:
                self._site.go_cache.keep(self._scratch)
            await self._stock.take_back(checkout, reuse=bool(self._owner))
        with suppress(OSError):
            self._folder.rmdir()
        if self._folder.exists():
            await self._stock.discard(self._folder)

    async def _made(self) -> Checkout:
        if not self._checkout:
            if self._folder.exists():  # An earlier try failed halfway.
                await self._stock.discard(self._files)
            for folder in (self._folder, self._scratch, self._output.source):
                folder.mkdir(parents=True, exist_ok=True)
            with as_tool_error("make", "the workspace"):
                if self._is_overlay:
                    self._checkout = await self._stock.overlay(self._files, self._edits.change)
                else:
                    self._checkout = await self._stock.plain(
                        self._files, self._edits.change, bool(self._owner), self._is_warm
                    )
            if not self._owner and self._site.go_cache.is_filled:
                await self._stock.in_thread(lambda: self._site.go_cache.copy_to(self._scratch))
            self._settled_at = time.monotonic() + CLOCK_TICK
        return self._checkout

    async def _look(self) -> None:
        if self._checkout:
            await self._edits.look(self._checkout, is_busy=bool(self._commands))

    def _new_output_file(self) -> tuple[Path, str]:
        name = f"{secrets.token_hex(4)}.txt"
        return self._output.source / name, str(self._site.sandbox.seen_at(self._output) / name)

    def _locate(self, path: str, writing: bool) -> tuple[Path, str]:
        """The host folder that a path of the sandbox lies in, and the path from there."""
        whole = PurePosixPath(os.path.normpath(self._seen_root / self._site.layout.subfolder / path))
        outputs = [] if writing else [(self._output.source, self._site.sandbox.seen_at(self._output))]
        for folder, seen in [(self._files, self._seen_root), *outputs, (self._scratch, Path(self.scratch))]:
            if whole.is_relative_to(seen):
                inner = whole.relative_to(seen)
                if folder is self._files and any(inner.is_relative_to(shared) for shared in self._site.layout.shared):
                    raise ToolError(f"{path} is shared from the checkout, and no part of your change. Use bash for it.")
                return folder, str(inner)
        raise ToolError(f"{path} is outside the repository and {self.scratch}.")
