from dataclasses import dataclass
from typing import TypeVar

from shoal.core.errors import ToolError
from shoal.core.hub import ModelsAccess, ResearchAccess, StepsAccess, TasksAccess, TrunkAccess
from shoal.mechanisms.context import MechanismContext

T = TypeVar("T")


@dataclass
class RunHub:
    """The hub of a live run."""

    models: ModelsAccess
    tasks: TasksAccess
    trunk: TrunkAccess
    steps: StepsAccess
    _research: ResearchAccess | None
    _context: MechanismContext

    @property
    def research(self) -> ResearchAccess:
        if not self._research:
            raise ToolError("This run has no research memory.")
        return self._research

    def mechanism(self, kind: type[T]) -> T:
        if not (found := self._context.find(kind)):
            raise ToolError("That is switched off in this run.")
        return found
