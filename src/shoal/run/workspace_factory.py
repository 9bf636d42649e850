"""Where commands run and cases are read, for a run or for one judging outside any."""

import asyncio
import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.work import SUBMODULE, SYMLINK
from shoal.git.converter import ConversionError
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.journal.events import Noted
from shoal.journal.writer import Journal
from shoal.judge.cases.suite import Suite
from shoal.judge.held_out.files import hidden_paths
from shoal.run.start.preparation import Preparation
from shoal.run.start.submodules import secrets_in_submodules
from shoal.run.start.uncommitted import included_paths
from shoal.sandbox.container.cleanup import remove_containers
from shoal.sandbox.factory import Sandbox, open_sandbox, require_overlays
from shoal.sandbox.network.downloads import Offline, Online
from shoal.sandbox.network.hosts import AllowList
from shoal.sandbox.network.proxy import Proxy
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.workspace.local import LocalWorkspaces
from shoal.workspace.reference.program import Reference


@dataclass(frozen=True)
class WorkspaceFactory:
    checkout: Path
    subfolder: str
    home: Path
    folder: Path
    store: Store
    reference: Reference | None
    environ: Mapping[str, str]
    secrets: Collection[str] = ()
    """The names of variables that hold keys."""
    turns: CommandQueue | None = None
    """The one queue of a run's commands."""
    journal: Journal | None = None
    """Hears of connections that were refused."""
    preparation: Preparation | None = None
    _proxies: list[Proxy] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        remove_containers(self.folder, self.environ)  # An earlier session's, whatever the sandbox is now.

    def workspaces(self, config: Config, shared: Sequence[str]) -> LocalWorkspaces:
        sandbox, proxy = self._sandbox(config, shared), None
        relay = self.preparation.relay(self._note) if self.preparation and config.allow_installs else None
        if config.allow_hosts or relay:
            allowed = None if config.network or config.sandbox == "none" else AllowList(config.allow_hosts)
            proxy = Proxy(allowed, self.folder / f"proxy-{len(self._proxies)}", self._note, relay)
            self._proxies.append(proxy)
        if config.network or proxy:
            sandbox = Online(sandbox, self.folder / "caches", proxy)
        return self._workspaces(config, shared, sandbox)

    def offline(self, config: Config, shared: Sequence[str]) -> LocalWorkspaces:
        """With what the judge has downloaded, and no way to add to it."""
        config = config.model_copy(update={"network": False, "allow_hosts": [], "allow_installs": False})
        return self._workspaces(config, shared, Offline(self._sandbox(config, shared), self.folder / "caches"))

    async def close(self) -> None:
        """End whatever serves the sandboxes."""
        for proxy in self._proxies:
            await proxy.close()
        await asyncio.to_thread(remove_containers, self.folder, self.environ)

    def secrets_among(self, config: Config, shared: Sequence[str]) -> list[Path]:
        return secrets_in_submodules(self.checkout, shared, included_paths(self.checkout, self.subfolder, config))

    def _note(self, text: str) -> None:
        if self.journal:
            self.journal.add(Noted(text=text, lasting=True))

    def _sandbox(self, config: Config, shared: Sequence[str]) -> Sandbox:
        checkout, reference = self.checkout, self.reference
        hidden = [self.home, *hidden_paths(config, checkout), *(reference.hidden if reference else ())]
        hidden += self.secrets_among(config, shared)
        return open_sandbox(
            config, checkout, shared, hidden, self.environ, self.secrets, self.turns, self.folder, self.subfolder
        )

    def _workspaces(self, config: Config, shared: Sequence[str], sandbox: Sandbox) -> LocalWorkspaces:
        checkout, reference = self.checkout, self.reference
        sandbox = self.preparation.around(sandbox) if self.preparation else sandbox
        if config.workspaces == "overlay":
            require_overlays(config, self.folder, self.environ)
        inside = [str(path.relative_to(checkout)) for path in map(Path, config.read) if checkout in path.parents]
        return LocalWorkspaces(self.folder, self.store, sandbox, config, self.subfolder, [*shared, *inside], reference)

    def cases(self, config: Config, start: Tree) -> Suite | None:
        """As the starting commit has them: a case that an agent adds has no say."""
        if config.cases.program and not (config.cases.folder or config.held_out.path):
            raise UsageError("cases.program has no cases to run.", "Name their folder as cases.folder.")
        if not config.cases.folder:
            return None
        prefix = posixpath.join(self.subfolder, config.cases.folder, "")
        entries = {
            path: entry
            for path, entry in start.walk()
            if path.startswith(prefix) and entry.mode not in (SYMLINK, SUBMODULE)
        }
        conversion = self.store.conversion
        try:
            converted = dict(conversion.checked_out(conversion.treatments(start.file, entries), entries))
        except ConversionError as error:
            raise UsageError(f"A case in {config.cases.folder} cannot be checked out: {error}") from error
        files = {
            path.removeprefix(prefix): converted[path] if path in converted else self.store.read(entry.oid)
            for path, entry in entries.items()
        }
        return Suite(
            config.cases,
            files,
            config.cases.folder,
            self.reference,
            config.check.timeout,
            config.resources.get("check"),
        )
