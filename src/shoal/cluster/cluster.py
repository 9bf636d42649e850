from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from shoal.config.schema.resources import Needs


@dataclass(frozen=True)
class Host:
    """A node as Ray lists it, with all the resources that it has."""

    id: str
    address: str
    cores: float
    gpus: float = 0
    memory: float = 0

    def __str__(self) -> str:
        return f"{self.id[:8]} at {self.address}"

    def meets(self, needs: Needs) -> bool:
        return needs.cores <= self.cores and needs.gpus <= self.gpus and needs.memory <= self.memory


class Actor(Protocol):
    """A `Node` in a process of its own. Calls may overtake each other."""

    async def call(self, request: bytes) -> bytes:
        """Raises NodeLostError if the actor is gone, or never started."""

    def kill(self) -> None: ...


class Cluster(Protocol):
    """All that Shoal asks of Ray."""

    async def hosts(self) -> list[Host]:
        """The nodes that are alive."""

    def start(self, host: Host) -> Actor:
        """Start an actor on `host`. It ends with this process at the latest."""

    async def choose(self, hosts: Sequence[Host]) -> str:
        """The id of the host that is to take the next workspace. This may never return if they are all lost."""

    def holding(self, host: Host, needs: Needs) -> AbstractAsyncContextManager[None]:
        """Waits until `host` has that much free, and keeps it from all other users of the cluster."""
