"""Making a node's sandbox, if the node has what commands need."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from shoal.cluster.node_folder import NodeFolder
from shoal.cluster.node_spec import NodeSpec
from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.sandbox.base import Command, Sandbox
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.workspace.factory import SandboxFactory

_SECONDS_TO_LOOK = 120


def factory_on_node(
    spec: NodeSpec, own: NodeFolder, environ: Mapping[str, str], tell: Callable[[str], None]
) -> SandboxFactory:
    environ, hidden = {**environ, **spec.variables}, [own.home, *spec.hidden]
    queue = CommandQueue.of_run(spec.config, environ, program=next(iter(spec.config.programs), ""))
    return SandboxFactory(
        spec.checkout, spec.subfolder, own.folder, environ, lambda *_: hidden, None, spec.secret_names, queue, tell
    )


async def tried_sandbox(factory: SandboxFactory, spec: NodeSpec) -> Sandbox:
    """The node's sandbox. Raises UsageError if commands would not work here as they do on the coordinator."""
    if lacking := [str(path) for each in spec.shared if not (path := spec.checkout / each).exists()]:
        raise UsageError(
            f"It lacks {listed(lacking)}, which workspaces share from your checkout.",
            "Put that there, or set share = [] and have `setup` make it.",
        )
    sandbox = factory.sandbox(spec.config, spec.shared)
    await _require_tools(sandbox, spec, factory.folder / "probe")
    return sandbox


async def _require_tools(sandbox: Sandbox, spec: NodeSpec, folder: Path) -> None:
    files, scratch, output = folder / "files", folder / "scratch", folder / "output"
    for each in (files, scratch):
        each.mkdir(parents=True)
    script = f'for tool in {shlex.join(spec.tools)}; do command -v "$tool" >/dev/null || echo "$tool"; done'
    ended = await sandbox.run(Command(script, files, "", scratch, output, _SECONDS_TO_LOOK))
    said = output.read_text(errors="replace").splitlines()
    if ended.code or ended.killed:
        raise UsageError(
            f"Its sandbox runs no command: {listed(said, 2) or ended.killed}.", "See `shoal doctor` there."
        )
    if lacking := [tool for tool in spec.tools if tool in said]:
        raise UsageError(f"Commands there cannot find {listed(lacking)}.", "Install that, on the PATH of `ray start`.")
