import asyncio
import resource
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from shoal.config.schema.resources import Needs
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.journal.writer import Journal
from shoal.sandbox.base import Command
from shoal.sandbox.resources.affinity import Affinity
from shoal.sandbox.resources.gpu_hours import GpuHours, OutOfGpuHoursError
from shoal.sandbox.resources.gpus import DRIVER_FOLDERS, VISIBLE, device_files
from shoal.sandbox.resources.machine import Machine
from shoal.sandbox.resources.pool import Allocation, ResourcePool
from shoal.sandbox.resources.waits import MachineWaits

# A short command spends about half its time waiting for the kernel to make and clear its namespaces.
_SLOTS_A_CORE = 2
_FIRST_WAIT, _WAIT_GROWTH = 1.0, 4
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_FOR_THE_MONITOR = 1
_SECONDS_TO_SETTLE = 30

T = TypeVar("T")
SetBusy = Callable[[bool], None]
"""How a running command says whether it is using the processor."""


@dataclass(frozen=True)
class CommandSlot:
    """What a command has while it runs."""

    set_busy: SetBusy
    devices: Sequence[Path] = ()
    """Device files that it may use."""
    shown: Sequence[Path] = ()
    """What their drivers need to read."""
    variables: Mapping[str, str] = field(default_factory=dict)
    affinity: Affinity = field(default_factory=Affinity)


@dataclass(eq=False)
class CommandQueue:
    """The queue in which commands wait for the machine's cores, memory and GPUs, first come first served."""

    _most_busy: int
    _most_running: int
    is_short_of_memory: Callable[[], bool]
    clock: Callable[[], float] = time.monotonic
    pool: ResourcePool = field(default_factory=ResourcePool)
    hours: GpuHours = field(default_factory=GpuHours)
    journal: Journal | None = None
    program: str = ""
    """The name of an outside program that waits here, if any does."""

    def __post_init__(self) -> None:
        self._waits = MachineWaits(self.journal)
        self._waiting: OrderedDict[Allocation, asyncio.Future[None]] = OrderedDict()
        self._started: dict[Allocation, float] = {}
        self._busy: set[Allocation] = set()
        self._next_look: asyncio.TimerHandle | None = None

    @classmethod
    def of_run(
        cls, config: Config, environ: Mapping[str, str], journal: Journal | None = None, program: str = ""
    ) -> "CommandQueue":
        """A run's queue. Raises UsageError if this machine can never give what `config` asks for."""
        machine, limits = Machine(), config.limits
        return cls(
            limits.commands or _SLOTS_A_CORE * machine.cores,
            # Each running command, idle or not, takes a descriptor. The rest are left for calls to models.
            resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4,
            machine.is_short_of_memory,
            pool=ResourcePool.for_config(config, environ, machine, program),
            # The check and the repeated score, of a result and of what it must beat.
            hours=GpuHours(limits.gpu_hours, 2 * (1 + config.check.repeats), journal),
            journal=journal,
            program=program,
        )

    @asynccontextmanager
    async def slot_for(self, command: Command) -> AsyncIterator[CommandSlot]:
        if command.is_nested:
            self.pool.give(nested := Allocation())  # It too is kept off the cores that others have.
            try:
                yield self._slot(nested, lambda _: None)
            finally:
                self.pool.take_back(nested)
            return
        if command.holds_jobs and self.pool.must_empty:
            raise ToolError("Nothing can run in the background here: some commands of this run need the whole machine.")
        allocation = Allocation(command.needs or Needs(), is_agent=command.is_agent or command.holds_jobs)
        async with self.holding_for(command.owner, allocation.needs, self.take(allocation)) as set_busy:
            yield self._slot(allocation, set_busy)

    @asynccontextmanager
    async def holding_for(self, owner: str, needs: Needs, hold: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Enter `hold`, show the wait for it, and count the time for which its GPUs are then held."""
        try:
            async with AsyncExitStack() as holding:
                with self._waits.shown(owner, str(needs)):
                    held = await holding.enter_async_context(hold)
                if needs.gpus:
                    await holding.enter_async_context(self.hours.counting(owner, needs.gpus))
                yield held
        except OutOfGpuHoursError:
            # If the team is at work, the limit monitor now ends the run as `budget`, before this ends it as an error.
            await asyncio.sleep(_SECONDS_FOR_THE_MONITOR)
            raise

    def shortage(self) -> str:
        """Why the cap on GPU hours ends the run, if it does."""
        return self.hours.shortage()

    @asynccontextmanager
    async def take(self, allocation: Allocation | None = None) -> AsyncIterator[SetBusy]:
        allocation = allocation or Allocation()

        def set_busy(busy: bool) -> None:
            if busy:
                self._busy.add(allocation)
            elif allocation in self._busy:
                self._busy.remove(allocation)
                self._admit()

        admitted = self._waiting[allocation] = asyncio.get_running_loop().create_future()
        try:
            self._admit()
            await admitted
            yield set_busy
        finally:
            self._waiting.pop(allocation, None)
            if self._started.pop(allocation, None) is not None:
                self.pool.take_back(allocation)
            self._busy.discard(allocation)
            self._admit()

    def _slot(self, allocation: Allocation, set_busy: SetBusy) -> CommandSlot:
        gpus = allocation.gpus
        variables = {VISIBLE: ",".join(gpu.uuid for gpu in gpus)} if self.pool.gpus else {}
        return CommandSlot(set_busy, device_files(gpus), DRIVER_FOLDERS if gpus else (), variables, allocation.affinity)

    def _admit(self) -> None:
        admitted = []
        for allocation in self.pool.next_of(each for each, waiter in self._waiting.items() if not waiter.cancelled()):
            if not self._has_room():
                break
            self.pool.give(allocation)
            self._started[allocation] = self.clock()
            self._busy.add(allocation)
            admitted.append(allocation)
        for allocation in admitted:
            self._waiting.pop(allocation).set_result(None)
        if self._next_look:
            self._next_look.cancel()
        # Memory comes free and commands grow old without telling anyone.
        loop = asyncio.get_running_loop()
        self._next_look = loop.call_later(_SECONDS_BETWEEN_LOOKS, self._admit) if self._waiting else None

    def _has_room(self) -> bool:
        # An idle agent program may wait for this very command, and would then never give its memory back.
        settled = self.clock() - _SECONDS_TO_SETTLE
        if all(each.is_agent and each not in self._busy and since < settled for each, since in self._started.items()):
            return True
        if len(self._started) >= self._most_running:
            return False
        if (extra := len(self._busy) - self._most_busy) >= 0:
            # When all the busy ones are long, one more may start, so light commands pass builds. If that one is
            # long too, the next waits four times as long: an hour of builds adds only six.
            youngest = self.clock() - max(self._started[allocation] for allocation in self._busy)
            if youngest / _FIRST_WAIT < _WAIT_GROWTH**extra:
                return False
        return not self.is_short_of_memory()
