"""`sandbox = "none"`: the same environment and limits, but a command can reach all that the user can."""

import sys
from dataclasses import replace
from pathlib import Path, PurePath

from shoal.core.config import Limits
from shoal.workspace.command import Command, Exit, Mount
from shoal.workspace.environment import HOME_IN_SCRATCH, Environment
from shoal.workspace.mountpoints import make_link, make_mount_point, unlock
from shoal.workspace.ports import ports_of
from shoal.workspace.process import Process, bash_arguments, host_failures, script_file
from shoal.workspace.share_copies import Copies
from shoal.workspace.turns import Turn, Turns
from shoal.workspace.view import View


class Unconfined:
    def __init__(self, bash: Path, view: View, environment: Environment, limits: Limits, turns: Turns) -> None:
        self._bash = bash
        self._shares = view.shares
        self._copies = Copies(moved_from=view.checkout)
        self._environment = environment
        self._limits = limits
        self._turns = turns

    def seen_at(self, mount: Mount) -> Path:
        return mount.source

    def roots(self, workspace: Path, scratch: Path) -> tuple[Path, Path]:
        return workspace.resolve(), scratch.resolve()

    async def run(self, command: Command) -> Exit:
        async with self._turns.turn_for(command) as turn:
            with host_failures():
                async with ports_of(command, own_network=False) as ports:
                    return await self._run(replace(command, env={**command.env, **ports.variables}), turn)

    async def _run(self, command: Command, turn: Turn) -> Exit:
        with host_failures():
            root = command.workspace.resolve()
            unlock(root)
            make_mount_point(command.scratch, PurePath(HOME_IN_SCRATCH), folder=True, force=True)
            for share in self._shares:
                make_link(root, share.path, str(await self._copies.of(command, share) or share.source))
            variables = self._environment.of(command, root, command.scratch.resolve())
            # An editable install points at the user's checkout; the workspace has to be found first.
            ahead = [str(top / inner) for top in (root / command.subfolder, root) for inner in ("", "src")]
            variables["PYTHONPATH"] = ":".join(filter(None, dict.fromkeys([*ahead, variables.get("PYTHONPATH")])))
            keeper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py"))]
            with script_file(command.script) as script:
                argv = [*keeper, *bash_arguments(self._bash, script, root, command.subfolder)]
                process = Process(argv, {**variables, **turn.variables}, [script], command.output, turn)
            return await process.finish(command.timeout, self._limits, turn.set_busy, private_dev=False)
