import asyncio
import itertools
import os
import pickle
import resource
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from shoal.cluster.messages import BYTES_A_CALL, NodeReport, carried_over
from shoal.cluster.node_folder import NodeFolder
from shoal.cluster.node_sandbox import factory_on_node, tried_sandbox
from shoal.cluster.node_spec import NodeSpec
from shoal.cluster.node_store import NodeBlobs, NodeStore
from shoal.cluster.tunnel import TunnelEnd
from shoal.core.errors import RunError, ShoalError, ToolError, UsageError
from shoal.core.work import Change
from shoal.git.store import TRUNK_REF, create_repository
from shoal.workspace.local import LocalWorkspace

_OPEN_FILES = 65_536


@dataclass
class _Open:
    workspace: LocalWorkspace
    is_owned: bool
    latest: Change
    saving: asyncio.Lock = field(default_factory=asyncio.Lock)


class Node:
    """The actor that holds one run's workspaces on one node. It has no journal, so nothing can land from here."""

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self._environ = dict(environ or os.environ)
        self._calls: dict[int, asyncio.Task[Any]] = {}
        self._open: dict[int, _Open] = {}
        self._numbers = itertools.count(1)
        self._notes: asyncio.Queue[str] = asyncio.Queue()
        self._closing = AsyncExitStack()
        self._tunnel_end = TunnelEnd()

    async def call(self, request: bytes) -> bytes:
        """Answer one pickled call. Errors go back as values, so that nothing of a run reaches Ray's logs."""
        try:
            number, name, arguments, blobs = pickle.loads(request)
            if blobs:
                self._blobs.receive(blobs)
            method = getattr(self._tunnel_end if name in TunnelEnd.CALLS else self, name)
            self._calls[number] = task = asyncio.create_task(method(*arguments))
            task.add_done_callback(lambda _: self._calls.pop(number))
            await asyncio.wait([task])
            return pickle.dumps((None, None if task.cancelled() else task.result()))
        except ShoalError as error:
            return pickle.dumps((error, None))
        except Exception as error:
            return pickle.dumps((RunError(f"A node failed: {type(error).__name__}: {error}."), None))

    async def cancel(self, number: int) -> None:
        if (task := self._calls.get(number)) and not task.cancelling():
            task.cancel()

    async def greet(self, wanted: str) -> None:
        if (mine := version("shoal")) != wanted:
            raise UsageError(f"It has Shoal {mine}, and the coordinator has {wanted}.", "Install the same on both.")

    async def prepare(self, spec: NodeSpec) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
        self._spec, self._node_folder = spec, NodeFolder(self._environ)
        self._closing.push_async_callback(asyncio.to_thread, self._node_folder.leave)
        self._repository = self._node_folder.folder / "repository"
        create_repository(self._repository)
        self._blobs = NodeBlobs(self._node_folder.folder / "blobs")
        self._factory = factory_on_node(spec, self._node_folder, self._environ, self._notes.put_nowait)
        self._closing.push_async_callback(self._factory.close)
        self._sandbox = await tried_sandbox(self._factory, spec)

    async def append(self, path: str, data: bytes) -> None:
        """Add to a file of the repository, before `begin`."""
        with (self._repository / path).open("ab") as file:
            file.write(data)

    async def begin(self, head: str) -> None:
        (self._repository / TRUNK_REF).write_text(f"{head}\n")
        self._store, spec = NodeStore(self._repository, self._blobs), self._spec
        self._closing.push_async_callback(self._store.close)
        self._workspaces = self._factory.workspaces_in(self._sandbox, self._store, spec.config, spec.shared)

    async def extend(self, commits: Any) -> None:
        self._store.extend(commits)

    async def give(self, oids: Sequence[str]) -> dict[str, bytes]:
        """The first of these blobs, and as many more as fit."""
        blobs, size = {}, 0
        for oid in oids:
            blobs[oid] = self._store.read(oid)
            if (size := size + len(blobs[oid])) > BYTES_A_CALL:
                break
        return blobs

    async def next_note(self) -> str:
        return await self._notes.get()

    async def close(self) -> None:
        others = [task for task in self._calls.values() if task is not asyncio.current_task()]
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        for each in self._open.values():
            await each.workspace.end_all_background("the run has ended")
        await self._closing.aclose()

    async def open(self, name: int, owner: str, change: Change, shared: bool, setup: bool) -> NodeReport:
        workspace = await self._workspaces.open(owner, change, shared, setup)
        self._open[name] = _Open(workspace, bool(owner), change)
        return await self._report(name, workspace.scratch)

    async def run(self, name: int, tunnel: int, services: Sequence[str], arguments: dict[str, Any]) -> NodeReport:
        with self._tunnel_end.services(tunnel, services) as relays:
            ended = await self._open[name].workspace.run(**arguments, services=relays)
        return await self._report(name, ended)

    async def end_background(self, name: int, task: str) -> NodeReport:
        return await self._report(name, await self._open[name].workspace.end_background(task))

    async def read(self, name: int, path: str) -> NodeReport:
        return NodeReport(await self._open[name].workspace.read(path))

    async def write(self, name: int, path: str, data: bytes) -> NodeReport:
        await self._open[name].workspace.write(path, data)
        return await self._report(name, None)

    async def keep_text(self, name: int, text: str) -> NodeReport:
        return NodeReport(await self._open[name].workspace.keep_text(text))

    async def checkout(self, name: int, seen: Change, wanted: Change) -> NodeReport:
        each = self._open[name]
        async with each.saving:
            change = carried_over(self._store, seen, each.latest, wanted)
            await each.workspace.checkout(change)
            each.latest = change
        return await self.snapshot(name)

    async def snapshot(self, name: int, value: Any = None) -> NodeReport:
        each = self._open[name]
        async with each.saving:
            snapshot = await each.workspace.snapshot()
            each.latest = snapshot.change
        blobs, room, fresh = {}, BYTES_A_CALL, self._blobs.fresh
        for entry in snapshot.change.files.values() if fresh else ():
            if entry and entry.oid in fresh and (room := room - fresh.pop(entry.oid)) >= 0:
                blobs[entry.oid] = self._store.read(entry.oid)
        return NodeReport(value, each.workspace.setup, snapshot, next(self._numbers), blobs)

    async def remove(self, name: int) -> None:
        if each := self._open.pop(name, None):
            await each.workspace.remove()

    async def _report(self, name: int, value: Any) -> NodeReport:
        """The answer, with the snapshot that an agent's step ends with. One that fails will again when asked for."""
        if (each := self._open[name]).is_owned:
            with suppress(ToolError):
                return await self.snapshot(name, value)
        return NodeReport(value, each.workspace.setup)
