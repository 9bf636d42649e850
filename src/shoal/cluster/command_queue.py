from contextlib import AbstractAsyncContextManager

from shoal.cluster.cluster import Cluster
from shoal.cluster.node_connection import NodeConnection
from shoal.config.schema.resources import Needs
from shoal.sandbox.resources.command_queue import CommandQueue


class ClusterCommandQueue(CommandQueue):
    """The queue of a run on a cluster. GPU hours on nodes and on this machine count against the one cap."""

    def slot_on(
        self, cluster: Cluster, connection: NodeConnection, owner: str, needs: Needs
    ) -> AbstractAsyncContextManager[None]:
        there = cluster.holding(connection.host, needs)
        return self._holding(owner, needs, lambda stack: connection.unless_lost(stack.enter_async_context(there)))
