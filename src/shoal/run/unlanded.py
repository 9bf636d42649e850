"""Work that has not landed, as the journal has it."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from shoal.agents.desk import saved_files
from shoal.core.work import MERGER, Change, Task
from shoal.journal.events import Landed, Published
from shoal.journal.reader import JournalReader
from shoal.run.staff import desk_name
from shoal.run.team import accept_key


class Unlanded(NamedTuple):
    name: str
    """Unique in the run, and fit for a ref."""
    task: Task
    change: Change

    @property
    def is_meant_to_land(self) -> bool:
        return self.task.spec.output in ("land", "propose") and self.task.spec.role != MERGER


def unlanded_work(journal: JournalReader, tasks: Mapping[str, Task]) -> list[Unlanded]:
    saved = saved_files(journal)
    landed = {event.key for event in journal.events(Landed)}
    published = {event.task: event.change for event in journal.events(Published) if event.change}
    turns: Counter[str] = Counter()
    found: dict[str, Unlanded] = {}
    for task in tasks.values():
        turns[task.agent] += 1
        name = task.agent if turns[task.agent] == 1 else f"{task.agent}.{turns[task.agent]}"
        if task.spec.workspace:
            name, change = desk_name(task), saved.get(desk_name(task))
        else:
            change = task.handoff.change if task.handoff else saved.get(task.key)
        if task.spec.chore and task.spec.output != "land":
            continue  # A reviewer's copy holds the work of someone else.
        if task.spec.output == "explore" and change in (task.spec.start, published.get(task.key)):
            continue
        if change and change.files and accept_key(task.key) not in landed:
            found.setdefault(name, Unlanded(name, task, change))
    return list(found.values())
