"""What every mechanism works with."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from shoal.agents.role_setup import RoleSetup
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.core.text import one_line
from shoal.core.work import Entry, Task, TaskSpec
from shoal.git.store import Store
from shoal.journal.events import Noted
from shoal.journal.writer import Journal
from shoal.judge.judge import Judge
from shoal.judge.oracle.bisection import Oracle
from shoal.memory.memory import Memory
from shoal.models.budget.ceilings import Ceilings
from shoal.tasks.tree import TaskTree
from shoal.trunk.renames import is_binary, is_regular
from shoal.trunk.trunk import Trunk

_LARGEST_TEXT = 8 * 2**20


@dataclass(frozen=True)
class MechanismContext:
    config: Config
    journal: Journal
    store: Store
    trunk: Trunk
    task_tree: TaskTree
    judge: Judge | None
    oracle: Oracle | None
    memory: Memory
    ceilings: Ceilings
    run: str
    places: int
    """The most agents that work at once."""
    role_setups: Mapping[str, RoleSetup]
    decider: str
    """The role that makes decisions."""
    worker: str
    """The role that does follow-up work."""
    subfolder: str
    protected: Collection[str]

    @property
    def budget(self) -> float | None:
        return self.task_tree.budget

    def rooted(self, path: str) -> str:
        """A path as agents write it, from the repository's root."""
        return posixpath.normpath(posixpath.join(self.subfolder, path.strip()))

    def local(self, path: str) -> str:
        return posixpath.relpath(f"/{path}", f"/{self.subfolder}")

    def is_design_doc(self, path: str) -> bool:
        return path.startswith(f"{self.rooted(self.config.decisions.folder)}/") and path.lower().endswith(".md")

    def is_in_guide(self, path: str) -> bool:
        return self.config.guide.enabled and path.startswith(f"{self.rooted(self.config.guide.folder)}/")

    def is_doc(self, path: str) -> bool:
        return self.is_design_doc(path) or (self.is_in_guide(path) and path.lower().endswith(".md"))

    def text(self, entry: Entry | None) -> str:
        """Empty for whatever is not a text file of a size that someone could have written."""
        data = self.store.read(entry.oid) if entry and is_regular(entry) else b""
        return "" if len(data) > _LARGEST_TEXT or is_binary(data) else data.decode(errors="surrogateescape")

    def prompt(self, template: str, /, **variables: object) -> str:
        return self.role_setups[self.worker].templates.render(template, **variables)

    def open_chore(self, key: str, spec: TaskSpec) -> Task | None:
        try:
            return self.task_tree.open_task(key, spec)
        except ToolError as error:
            self.note(f'No agent was started for "{one_line(spec.title, 60)}". {error}')
            return None

    def chores(self, kind: str) -> list[Task]:
        return [task for task in self.task_tree.tasks.values() if task.spec.chore == kind]

    def note(self, text: str) -> None:
        self.journal.add(Noted(text=text, lasting=True))
