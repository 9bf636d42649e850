"""Ray's own calls. Ray places, carries and notices failures; nothing here decides anything."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shoal.cluster.cluster import Host
from shoal.cluster.node import Node
from shoal.cluster.node_loss import NodeLostError
from shoal.config.schema.resources import Needs
from shoal.core.errors import UsageError
from shoal.core.text import one_line

_SECONDS_TO_JOIN = 20
_NODE_ID = "ray.io/node-id"
_MOST_CALLS = 1_000_000
"""The node has its own queue. A call that waited in Ray's could be the one that all the others wait for."""


@contextmanager
def joined(address: str) -> Iterator["RayCluster"]:
    outcome: Future[None] = Future()

    def join() -> None:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    # Whatever `log_to_driver` says, Ray prints the cluster's errors on stdout, which is for the run's result.
    with patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None):
        # Off the main thread, Ray installs no signal handler, and can be given up on.
        threading.Thread(target=join, daemon=True).start()
        try:
            outcome.result(_SECONDS_TO_JOIN)
        except Exception as error:
            cause = one_line(str(error), 400) or f"it gave no answer in {_SECONDS_TO_JOIN} s."
            raise UsageError(
                f"Shoal cannot join a Ray cluster at {address}: {cause}",
                "Run Shoal on one of the cluster's nodes, with the same versions of Python and Ray.",
            ) from None
        try:
            yield RayCluster()
        finally:
            ray.shutdown()


class RayCluster:
    """The `Cluster` of a real Ray."""

    def __init__(self) -> None:
        self._node = ray.remote(num_cpus=0, max_restarts=0, max_concurrency=_MOST_CALLS)(Node)
        # A lambda travels by value, so the worker that runs it need not import Shoal.
        self._where = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(
            lambda: ray.get_runtime_context().get_node_id()
        )
        self._choosing = asyncio.Lock()

    async def hosts(self) -> list[Host]:
        return [
            Host(
                node["NodeID"],
                node["NodeManagerAddress"],
                *(node["Resources"].get(name, 0) for name in ("CPU", "GPU", "memory")),
            )
            for node in await asyncio.to_thread(ray.nodes)
            if node["Alive"]
        ]

    def start(self, host: Host) -> "RayActor":
        there = NodeAffinitySchedulingStrategy(host.id, soft=False)
        return RayActor(self._node.options(scheduling_strategy=there).remote())

    async def choose(self, hosts: Sequence[Host]) -> str:
        among = {_NODE_ID: f"in({','.join(host.id for host in hosts)})"}
        async with self._choosing:  # For many requests at once, Ray would start as many processes.
            with _as_loss():
                return str(await self._where.options(label_selector=among).remote())

    @asynccontextmanager
    async def holding(self, host: Host, needs: Needs) -> AsyncIterator[None]:
        amounts = {"CPU": needs.cores, "GPU": needs.gpus, "memory": int(needs.memory)}
        bundle = {name: amount for name, amount in amounts.items() if amount}
        group = placement_group([bundle], bundle_label_selector=[{_NODE_ID: host.id}])
        try:
            with _as_loss():
                await group.ready()
            yield
        finally:
            await asyncio.shield(asyncio.to_thread(remove_placement_group, group))


class RayActor:
    """The `Actor` of a real Ray."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    async def call(self, request: bytes) -> bytes:
        with _as_loss():
            answer: bytes = await self._handle.call.remote(request)
        return answer

    def kill(self) -> None:
        ray.kill(self._handle)


@contextmanager
def _as_loss() -> Iterator[None]:
    try:
        yield
    except RayError as error:
        raise NodeLostError(one_line(str(error).strip().rpartition("\n")[2], 300)) from None
