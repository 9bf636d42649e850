"""Running each open task's agent, with a place and a desk."""

import asyncio
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from shoal.agents.agent import Agent
from shoal.agents.desk import SHARED, Desk, saved_files
from shoal.agents.kit import Kit
from shoal.agents.place import Place
from shoal.core.errors import ToolError
from shoal.core.protocols import Hub, Workspaces
from shoal.core.text import listed
from shoal.core.work import MERGER, Change, Handoff, Task
from shoal.journal.events import Waiting
from shoal.journal.writer import Journal
from shoal.tasks.board import Board


def desk_name(task: Task) -> str:
    return SHARED + task.spec.workspace if task.spec.workspace else task.key


class Staff:
    def __init__(
        self,
        hub: Hub,
        journal: Journal,
        board: Board,
        workspaces: Workspaces,
        kits: Mapping[str, Kit],
        places: int,
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self._hub, self._journal, self._board, self._workspaces, self._kits = hub, journal, board, workspaces, kits
        self._on_failure = on_failure
        self._places = asyncio.Semaphore(places)
        self._saved = saved_files(journal)
        self._shared: dict[str, Desk] = {}
        self._opening_shared = asyncio.Lock()
        self._resuming = asyncio.Lock()
        self._running: dict[str, asyncio.Task[None]] = {}

    def launch(self, task: Task) -> None:
        if not task.handoff and task.key not in self._running:
            self._running[task.key] = asyncio.create_task(self._run(task))

    @property
    def at_work(self) -> list[str]:
        """The agents whose tasks this session is running."""
        return [task.agent for key in self._running if (task := self._board.open.get(key))]

    async def idle(self) -> None:
        while self._running:
            await asyncio.wait(self._running.values())

    async def dismiss(self) -> None:
        """End every agent where it stands. Its last step is in the journal."""
        while self._running:
            running = dict(self._running)
            for each in running.values():
                each.cancel()
            await asyncio.wait(running.values())
            for key in running:  # One that was cancelled before it began has not removed itself.
                self._running.pop(key, None)

    async def _run(self, task: Task) -> None:
        # A merger works in the place of the agent that waits for it.
        place = Place(asyncio.Semaphore() if task.spec.role == MERGER else self._places, self._journal, task.agent)
        try:
            await place.take()
            await self._journal.commit(Waiting(agent=task.agent, on="workspace"))
            if desk_name(task) in self._saved:
                # Reading a long transcript holds the loop. One at a time, the first are at work while the rest load.
                async with self._resuming:
                    await asyncio.sleep(0)
            desk = await self._desk(task)
            desk.users += 1
            handoff = await self._work(task, desk, place)
            desk.users -= 1
            self._board.close_task(handoff)
            place.leave()
            if not task.spec.workspace:
                await desk.workspace.remove()
        except Exception as error:
            self._on_failure(error)
        finally:
            place.leave()
            del self._running[task.key]

    async def _work(self, task: Task, desk: Desk, place: Place) -> Handoff:
        try:
            handoff = await Agent(task, self._kits[task.spec.role], self._hub, self._journal, desk, place).work()
        except ToolError as error:
            handoff = Handoff(task.key, task.agent, "", problem=f"its workspace is unusable. {error}")
        untouched = task.spec.output != "land" and task.spec.start and desk.change.files == task.spec.start.files
        if task.spec.workspace or not desk.change.files or untouched:
            return handoff
        kept = f"Its edits to {listed(desk.change.files)} are kept, but have not landed."
        return replace(handoff, change=desk.change, note=f"{handoff.note} {kept}".strip())

    async def _desk(self, task: Task) -> Desk:
        name = desk_name(task)
        if not task.spec.workspace:
            return await self._open(name, task.agent, task)
        async with self._opening_shared:
            if name not in self._shared:
                self._shared[name] = await self._open(name, name, task)
            return self._shared[name]

    async def _open(self, name: str, owner: str, task: Task) -> Desk:
        saved = self._saved.pop(name, None)
        change = saved or task.spec.start or Change(await self._hub.head(), {})
        workspace = await self._workspaces.open(owner, change, shared=bool(task.spec.workspace))
        desk = Desk(name, workspace, self._hub, self._journal, saved)
        if not saved:
            desk.record(change)
            if task.spec.role != MERGER:
                await desk.follow()
        return desk
