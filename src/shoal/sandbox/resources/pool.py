from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shoal.config.schema.resources import Needs
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import counted
from shoal.sandbox.resources.affinity import Affinity
from shoal.sandbox.resources.gpus import Gpu, find_gpus, require_loaded_driver, why_no_more
from shoal.sandbox.resources.machine import Core, Machine


@dataclass(eq=False)
class Allocation:
    """What one command asks for, and what it has."""

    needs: Needs = field(default_factory=Needs)
    gpus: list[Gpu] = field(default_factory=list)
    cores: list[Core] = field(default_factory=list)
    affinity: Affinity = field(default_factory=Affinity)
    is_agent: bool = False


class ResourcePool:
    """The GPUs and cores that commands can have to themselves, and which waiting command may have them next."""

    def __init__(self, gpus: Sequence[Gpu] = (), cores: Sequence[Core] = (), usable: int | None = None) -> None:
        """Only `usable` of the cores can be busy at once, if a control group says so."""
        self.gpus, self.cores = gpus, cores[:usable]
        self._free_gpus, self._free_cores = list(gpus), list(self.cores)
        self._everywhere = frozenset[int]().union(*cores)
        self._holders: set[Allocation] = set()
        self.must_empty = False
        """Some commands ask for every core, and so wait for all others to end."""

    @classmethod
    def for_config(
        cls, config: Config, environ: Mapping[str, str], machine: Machine, program: str = ""
    ) -> "ResourcePool":
        """A pool of only the kinds that someone asks for. Raises UsageError if a request could never be met.

        `program` names an outside program of the run, if it has any.
        """
        asked = config.resources
        gpus = find_gpus(environ) if any(needs.gpus for needs in asked.values()) else []
        cores = machine.physical_cores() if any(needs.cores for needs in asked.values()) else []
        pool = cls(gpus, cores, machine.cores)
        for name, needs in asked.items():
            if needs.gpus > len(gpus):
                raise UsageError(
                    f"resources.{name} asks for {counted(needs.gpus, 'GPU')}, and Shoal finds {len(gpus) or 'none'}.",
                    why_no_more(environ),
                )
            if needs.cores > len(pool.cores):
                raise UsageError(
                    f"resources.{name} asks for {needs.cores:,} cores, and Shoal may use {len(pool.cores)} here.",
                    "Ask for fewer. The hardware threads of one core count once.",
                )
            pool.must_empty |= 0 < needs.cores == len(pool.cores)
            if program and pool.must_empty:
                raise UsageError(
                    f"resources.{name} asks for every core, which waits for all commands to end, and {program} is "
                    "one that may wait for it in turn.",
                    "Ask for fewer cores, or let Shoal's own agent play every role.",
                )
        if config.sandbox != "none":
            require_loaded_driver(gpus)
        return pool

    def next_of(self, waiting: Iterable[Allocation]) -> Iterator[Allocation]:
        """The requests that take nothing that an earlier one waits for. Give to each before asking for more."""
        promised_gpus, are_cores_promised = 0, False
        for each in waiting:
            gpus, cores = each.needs.gpus, each.needs.cores
            if self.cores and not self._free_cores:
                return
            if gpus and gpus > len(self._free_gpus) - promised_gpus:
                promised_gpus += gpus
            elif not cores or (not are_cores_promised and self._can_spare(cores)):
                yield each
            elif cores == len(self.cores):
                return  # The machine has to empty.
            else:
                promised_gpus, are_cores_promised = promised_gpus + gpus, True

    def give(self, allocation: Allocation) -> None:
        allocation.gpus = [self._free_gpus.pop(0) for _ in range(allocation.needs.gpus)]
        # From the end, since the first core tends to serve the most interrupts.
        allocation.cores = [self._free_cores.pop() for _ in range(allocation.needs.cores)]
        self._holders.add(allocation)
        self._place(self._holders if allocation.cores else [allocation])

    def take_back(self, allocation: Allocation) -> None:
        self._holders.remove(allocation)
        # In their first order, so that repeats of a timing get the same ones where they can.
        if allocation.gpus:
            self._free_gpus = sorted([*self._free_gpus, *allocation.gpus], key=self.gpus.index)
        if allocation.cores:
            self._free_cores = sorted([*self._free_cores, *allocation.cores], key=min)
            self._place(self._holders)

    def _can_spare(self, cores: int) -> bool:
        """Whether `cores` are free. One is left for all other commands, except by a request for the whole machine."""
        return cores < len(self._free_cores) or (cores == len(self.cores) and not self._holders)

    def _place(self, allocations: Iterable[Allocation]) -> None:
        is_all_free = len(self._free_cores) == len(self.cores)
        rest = self._everywhere if is_all_free else frozenset[int]().union(*self._free_cores)
        for each in allocations:
            each.affinity.move_to(frozenset[int]().union(*each.cores) or rest)
