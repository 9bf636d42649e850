"""The coordinator's side of a command's wait for a node's resources."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from shoal.cluster.cluster import Cluster
from shoal.cluster.node_connection import NodeConnection
from shoal.config.schema.resources import Needs
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.sandbox.resources.gpu_hours import OutOfGpuHoursError

_SECONDS_FOR_THE_WARDEN = 1


class ClusterCommandQueue(CommandQueue):
    """GPU hours on nodes and on this machine count against the one cap."""

    @asynccontextmanager
    async def turn_on(self, cluster: Cluster, line: NodeConnection, owner: str, needs: Needs) -> AsyncIterator[None]:
        try:
            async with AsyncExitStack() as holding:
                with self._waits.shown(owner, str(needs)):
                    await line.unless_lost(holding.enter_async_context(cluster.holding(line.host, needs)))
                if needs.gpus:
                    await holding.enter_async_context(self._hours.counting(owner, needs.gpus))
                yield
        except OutOfGpuHoursError:
            # If the team is at work, the warden now ends the run as `budget`, before this could end it as an error.
            await asyncio.sleep(_SECONDS_FOR_THE_WARDEN)
            raise
