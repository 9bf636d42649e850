import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from shoal.config.schema.run import Limits
from shoal.sandbox.base import Command, Exit, Mount
from shoal.sandbox.mounts.mountpoints import make_link, make_mount_point, unlock
from shoal.sandbox.mounts.plan import MountPlan
from shoal.sandbox.mounts.share_copies import ShareCopies
from shoal.sandbox.network.ports import Ports
from shoal.sandbox.process.environment import HOME_IN_SCRATCH, Environment
from shoal.sandbox.process.runner import Process, bash_arguments, host_failures, memory_file, script_bytes
from shoal.sandbox.resources.command_queue import CommandQueue, CommandSlot


@dataclass(eq=False)
class Unconfined:
    """`sandbox = "none"`: the same environment and limits, but a command can reach all that the user can."""

    _bash: Path
    _plan: MountPlan
    _environment: Environment
    _limits: Limits
    _queue: CommandQueue

    def __post_init__(self) -> None:
        self._copies = ShareCopies(moved_from=self._plan.checkout)

    def seen_at(self, mount: Mount) -> Path:
        return mount.source

    def roots(self, workspace: Path, scratch: Path) -> tuple[Path, Path]:
        return workspace.resolve(), scratch.resolve()

    async def run(self, command: Command) -> Exit:
        async with self._queue.slot_for(command) as slot, AsyncExitStack() as stack:
            with host_failures():
                ports = Ports(command, stack, own_network=False)
                return await self._run(replace(command, env={**command.env, **ports.variables}), slot)

    async def _run(self, command: Command, slot: CommandSlot) -> Exit:
        root = command.workspace.resolve()
        unlock(root)
        make_mount_point(command.scratch, PurePath(HOME_IN_SCRATCH), folder=True, force=True)
        for share in self._plan.shares:
            make_link(root, share.path, str(await self._copies.of(command, share) or share.source))
        variables = self._environment.of(command, root, command.scratch.resolve())
        # An editable install points at the user's checkout; the workspace has to be found first.
        ahead = [str(top / inner) for top in (root / command.subfolder, root) for inner in ("", "src")]
        variables["PYTHONPATH"] = ":".join(filter(None, dict.fromkeys([*ahead, variables.get("PYTHONPATH")])))
        reaper = [sys.executable, "-I", "-S", str(Path(__file__).parent / "process" / "reaper.py")]
        with memory_file(script_bytes(command.script)) as script:
            argv = [*reaper, *bash_arguments(self._bash, script, root, command.subfolder)]
            process = Process(argv, {**variables, **slot.variables}, [script], command.output, slot)
        return await process.finish(command.timeout, self._limits, slot.set_busy)
