import asyncio
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from shoal.journal.events import CallReturned, CallStarted, Event, TaskClosed, Waiting
from shoal.journal.writer import Journal

_SECONDS_UNTIL_SHOWN = 2.0


class MachineWaits:
    """The notices that an agent's command waits for the machine, and then that it no longer does."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self._doing: dict[str, Event] = {}
        """By agent, the event that says what it does apart from this wait."""
        self._agent_in: WeakKeyDictionary[object, str] = WeakKeyDictionary()
        """By asyncio task. That finds who waits for the judge's command, or for one in a shared workspace."""
        if journal:
            journal.listeners.append(self._hear)

    @contextmanager
    def shown(self, owner: str, detail: str) -> Iterator[None]:
        agent = self._agent_in.get(asyncio.current_task(), owner)
        if not (journal := self._journal) or agent not in self._doing:
            yield
            return
        waiting = Waiting(agent=agent, on="machine", detail=detail)
        showing = asyncio.get_running_loop().call_later(_SECONDS_UNTIL_SHOWN, journal.add, waiting)
        try:
            yield
        finally:
            showing.cancel()
        if waiting.time and (doing := self._doing.get(agent)):
            journal.add(copy.copy(doing))

    def _hear(self, event: Event) -> None:
        if isinstance(event, CallStarted) and (task := asyncio.current_task()):
            self._agent_in[task] = event.agent
        if isinstance(event, CallStarted) or (isinstance(event, Waiting) and event.on != "machine"):
            self._doing[event.agent] = event
        elif isinstance(event, CallReturned | TaskClosed):
            self._doing.pop(event.agent, None)
