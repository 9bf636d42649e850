import posixpath
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from shoal.agents.role_setup import RoleSetup
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError, UsageError
from shoal.core.text import one_line
from shoal.core.work import Entry, Task, TaskSpec
from shoal.git.command import GitError, git
from shoal.git.store import Store
from shoal.journal.events import Noted
from shoal.journal.writer import Journal
from shoal.judge.judge import Judge
from shoal.judge.oracle.bisection import Oracle
from shoal.memory.memory import Memory
from shoal.models.budget.ceilings import Ceilings
from shoal.tasks.tree import TaskTree
from shoal.trunk.renames import is_binary, is_regular
from shoal.trunk.trunk import Commit, Trunk

T = TypeVar("T")

_LARGEST_TEXT = 8 * 2**20


@dataclass(frozen=True)
class MechanismContext:
    """The state of a run that mechanisms, and the parts of the engine that call them, work with."""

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
    mechanisms: dict[type, Any] = field(default_factory=dict)
    """Each mechanism that has been built so far, by its class."""

    def find(self, kind: type[T]) -> T | None:
        return self.mechanisms.get(kind)

    @property
    def start(self) -> Commit:
        return self.trunk.commit(self.trunk.commits[0])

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
        """A file's text. Empty for whatever is not text, or larger than anyone could have written."""
        data = self.store.read(entry.oid) if entry and is_regular(entry) else b""
        return "" if len(data) > _LARGEST_TEXT or is_binary(data) else data.decode(errors="surrogateescape")

    def prompt(self, template: str, /, **variables: object) -> str:
        return self.role_setups[self.worker].templates.render(template, **variables)

    def open_chore(self, key: str, spec: TaskSpec) -> Task | None:
        """Open a task that is nobody's subtask. If a limit forbids it, the user is told."""
        try:
            return self.task_tree.open_task(key, spec)
        except ToolError as error:
            self.note(f'No agent was started for "{one_line(spec.title, 60)}". {error}')
            return None

    def chores(self, kind: str) -> list[Task]:
        return [task for task in self.task_tree.tasks.values() if task.spec.chore == kind]

    def note(self, text: str) -> None:
        self.journal.add(Noted(text=text, lasting=True))

    def remarks_on_folder(self, table: str, folder: str, checkout: Path) -> Iterator[str]:
        """What is amiss with a folder in which agents are to write. Raises UsageError if they cannot."""
        sample, start = self.rooted(f"{folder}/index.md"), self.trunk.head.tree
        if not start.file(sample) and start.blocks(sample):
            raise UsageError(f"{table}.folder cannot be {folder}, as a file is in the way.", "Name another.")
        with suppress(GitError):  # It fails if the path is not ignored.
            git(checkout, "check-ignore", "--quiet", "--no-index", "--", sample)
            yield f"Git ignores {folder}, so what agents write there does not land. Set {table}.folder."
