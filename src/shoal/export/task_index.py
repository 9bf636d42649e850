import sqlite3
from collections.abc import Iterator

from shoal.export.source import ExportSource
from shoal.journal.codec import Loader
from shoal.journal.events import TaskOpened

_SCHEMA = """
CREATE TABLE tasks (number INTEGER PRIMARY KEY, key TEXT, agent TEXT, opener TEXT);
CREATE INDEX by_key ON tasks (key);
CREATE INDEX by_agent ON tasks (agent);
CREATE INDEX by_opener ON tasks (opener);
"""
_ADD = "INSERT INTO tasks VALUES (?, ?, ?, coalesce((SELECT agent FROM tasks WHERE key = ?), ''))"


class TaskIndex:
    """An index of a run's agents and of who opened each task. It is kept on disk, since there can be very many."""

    def __init__(self, source: ExportSource) -> None:
        self._source = source
        self._load: Loader[TaskOpened] = Loader(TaskOpened)
        self._database = sqlite3.connect("")  # A temporary file.
        self._database.executescript(_SCHEMA)
        for number, event in source.read(TaskOpened):
            assert isinstance(event, TaskOpened)
            self._database.execute(_ADD, [number, ascii(event.key), event.agent, ascii(event.spec.parent)])

    def agents(self) -> Iterator[str]:
        return (agent for (agent,) in self._database.execute("SELECT DISTINCT agent FROM tasks ORDER BY agent"))

    def opened_by(self, agent: str) -> Iterator[tuple[int, TaskOpened]]:
        """The tasks that `agent` opened, with their events' numbers. An empty name gives those with no parent."""
        for (number,) in self._database.execute("SELECT number FROM tasks WHERE opener = ? ORDER BY number", [agent]):
            yield number, self._load(self._source.stored.stored(number))

    def close(self) -> None:
        self._database.close()
