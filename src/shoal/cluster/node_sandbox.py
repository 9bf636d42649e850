"""Making a node's workspaces, if the node has what they need."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from shoal.cluster.node_folder import NodeFolder
from shoal.cluster.node_spec import NodeSpec
from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.sandbox.factory import Command, Sandbox, open_sandbox, require_overlays
from shoal.sandbox.network.downloads import Online
from shoal.sandbox.network.hosts import AllowList
from shoal.sandbox.network.proxy import Proxy
from shoal.sandbox.resources.command_queue import CommandQueue

_SECONDS_TO_LOOK = 120


async def sandbox_on_node(
    orders: NodeSpec,
    node_folder: NodeFolder,
    environ: Mapping[str, str],
    tell: Callable[[str], None],
    closing: AsyncExitStack,
) -> Sandbox:
    """Raises UsageError if commands would not work here as they do on the coordinator."""
    config, folder, environ = orders.config, node_folder.folder, {**environ, **orders.variables}
    if lacking := [str(path) for each in orders.shared if not (path := orders.checkout / each).exists()]:
        raise UsageError(
            f"It lacks {listed(lacking)}, which workspaces share from your checkout.",
            "Put that there, or set share = [] and have `setup` make it.",
        )
    hidden = [node_folder.home, *orders.hidden]
    turns = CommandQueue.of_run(config, environ, program=next(iter(config.programs), ""))
    sandbox = open_sandbox(config, orders.checkout, orders.shared, hidden, environ, orders.secret_names, turns, folder)
    if config.workspaces == "overlay":
        require_overlays(config, folder, environ)
    await _require_tools(sandbox, orders, folder / "probe")
    proxy = None
    if config.allow_hosts:
        proxy = Proxy(AllowList(config.allow_hosts), folder / "proxy", tell)
        closing.push_async_callback(proxy.close)
    return Online(sandbox, folder / "caches", proxy) if config.network or proxy else sandbox


async def _require_tools(sandbox: Sandbox, orders: NodeSpec, folder: Path) -> None:
    files, scratch, output = folder / "files", folder / "scratch", folder / "output"
    for each in (files, scratch):
        each.mkdir(parents=True)
    script = f'for tool in {shlex.join(orders.tools)}; do command -v "$tool" >/dev/null || echo "$tool"; done'
    ended = await sandbox.run(Command(script, files, "", scratch, output, _SECONDS_TO_LOOK))
    said = output.read_text(errors="replace").splitlines()
    if ended.code or ended.killed:
        raise UsageError(
            f"Its sandbox runs no command: {listed(said, 2) or ended.killed}.", "See `shoal doctor` there."
        )
    if lacking := [tool for tool in orders.tools if tool in said]:
        raise UsageError(f"Commands there cannot find {listed(lacking)}.", "Install that, on the PATH of `ray start`.")
