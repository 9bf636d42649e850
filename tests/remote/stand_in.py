"""A cluster in this process. Only bytes pass between the coordinator and a node, and a node can be made to die."""

import asyncio
import itertools
import os
import pickle
from contextlib import asynccontextmanager

from shoal.cluster.cluster import Host
from shoal.cluster.fleet import Fleet
from shoal.cluster.node import Node
from shoal.cluster.node_loss import NodeLostError
from shoal.cluster.node_spec import node_spec_for
from shoal.cluster.remote import RemoteWorkspaces
from shoal.config.schema.run import Config
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.workspace.factory import SandboxFactory
from tests.support.trunks import bench_in
from tests.support.workspaces import Site


class Actor:
    def __init__(self, cluster, host):
        self.cluster, self.host = cluster, host
        self.node = Node(os.environ | {"SHOAL_HOME": str(cluster.top / host.id)} | cluster.environs.get(host.id, {}))
        self.dead = asyncio.get_running_loop().create_future()

    async def call(self, request):
        _, name, arguments, _ = pickle.loads(request)
        self.cluster.sent.append((self.host.id, name, request))
        if not self.dead.done():
            answer = asyncio.create_task(self.node.call(request))
            if self.cluster.is_fatal(name, arguments):
                await answer  # The work is done, and nobody hears of it.
                self.cluster.lose(self.host.id)
            await asyncio.wait([answer, self.dead], return_when=asyncio.FIRST_COMPLETED)
        if self.dead.done():
            raise NodeLostError("The actor died.")
        return answer.result()

    def kill(self):
        if not self.dead.done():
            self.dead.set_result(None)
            self.cluster.ending.append(asyncio.create_task(self.node.close()))


class StandIn:
    def __init__(self, top, count=2, **resources):
        self.top, self.alive, self.actors, self.environs = top, {}, [], {}
        self.sent, self.held, self.ending = [], [], []
        self.is_fatal = lambda name, arguments: False
        self._queue = itertools.count()
        for number in range(count):
            self.add(f"node{number}", **resources)

    def add(self, name, cores=2, **resources):
        self.alive[name] = Host(name, "192.0.2.1", cores, **resources)

    def lose(self, name):
        del self.alive[name]
        for actor in self.actors:
            if actor.host.id == name:
                actor.kill()

    def die_after(self, name, text="", skip=0):
        """The node that answers such a call dies, once."""
        seen = itertools.count()
        self.is_fatal = lambda called, arguments: called == name and text in repr(arguments) and next(seen) == skip

    def nodes_that_got(self, text, call=None):
        return [node for node, name, request in self.sent if text.encode() in request and call in (None, name)]

    async def hosts(self):
        return list(self.alive.values())

    def start(self, host):
        self.actors.append(Actor(self, host))
        return self.actors[-1]

    async def choose(self, hosts):
        return hosts[next(self._queue) % len(hosts)].id

    @asynccontextmanager
    async def holding(self, host, needs):
        self.held.append((host.id, str(needs)))
        yield


class RemoteSite(Site):
    def __init__(self, top, bench, shared, nodes, config):
        self.top, self.bench, self.store, self.cluster = top, bench, bench.store, StandIn(top, nodes)
        factory = SandboxFactory(top / "repo", "", top / "run", os.environ, lambda *_: [top / "run"])
        spec = node_spec_for(factory, config, shared)
        self.fleet = Fleet(self.cluster, spec, self.store, lambda: bench.trunk.head.oid, bench.journal)
        self.workspaces = RemoteWorkspaces(self.fleet, CommandQueue.of_run(Config(), os.environ))

    def on_disk(self, pattern="*"):
        return sorted(self.top.glob(f"node*/nodes/*/work/{pattern}"))


@asynccontextmanager
async def remote_site_in(top, shared=(), nodes=1, **settings):
    (top / "run").mkdir()
    async with bench_in(top / "run") as bench:
        site = RemoteSite(top, bench, shared, nodes, Config(**settings))
        try:
            await site.fleet.start()
            yield site
        finally:
            await site.fleet.close()
            await asyncio.gather(*site.cluster.ending)
