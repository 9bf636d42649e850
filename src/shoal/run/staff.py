"""Running each open task's agent, with a place and a desk."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from shoal.agents.agent import Agent
from shoal.agents.desk import SHARED, Desk, saved_files
from shoal.agents.outside.agent import OutsideAgent
from shoal.agents.place import Place, Places
from shoal.core.errors import ToolError
from shoal.core.protocols import Hub
from shoal.core.text import counted, listed, one_line
from shoal.core.work import MERGER, Change, Handoff, Task
from shoal.journal.events import Noted, Waiting
from shoal.models.brakes import StoppedError
from shoal.run.engine import Engine
from shoal.workspace.loans import Loans

_MOST_LAST_REPORTS = 10


def desk_name(task: Task) -> str:
    return SHARED + task.spec.workspace if task.spec.workspace else task.key


class Staff:
    def __init__(self, hub: Hub, engine: Engine, on_failure: Callable[[BaseException], None]) -> None:
        self._hub, self._engine, self._journal, self._board = hub, engine, engine.journal, engine.board
        self._on_failure = on_failure
        self._saved = saved_files(engine.journal)
        self._shared: dict[str, Desk] = {}
        self._opening_shared = asyncio.Lock()
        self._resuming = asyncio.Lock()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._landed_last: dict[str, str] = {}
        """For each parent, the subtask that did."""
        self._reports_after: dict[str, str] = {}
        self.places: dict[str, Place] = {}
        """By the key of each running task."""
        engine.board.on_opened.append(self.launch)
        self._loans = Loans(engine.folder.scratch, engine.environ)
        programs = (model.program for model in engine.plan.models.values() if model.program)
        for name in sorted({program.name for program in programs if program.login}):
            soft = f"{name} runs under your login, so caps are soft: it is charged what it reports, after the fact."
            self._journal.add(Noted(text=soft, lasting=True))

    def launch(self, task: Task) -> None:
        if not task.handoff and task.key not in self._running:
            self._running[task.key] = asyncio.create_task(self._run(task))

    def line_up(self, task: Task) -> None:
        """Its last change has landed. A report says how the trunk stood then, so it must not overtake an older one."""
        if (parent := task.spec.parent) and not task.is_engines:
            self._reports_after[task.key] = self._landed_last.get(parent, "")
            self._landed_last[parent] = task.key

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
        self._loans.recall()

    async def _run(self, task: Task) -> None:
        # A merger, or a reviewer of work that has yet to land, works in the place of the agent that waits for it.
        places = Places(1) if task.is_engines and task.spec.parent else self._engine.places
        place = self.places[task.key] = Place(places, self._journal, task.agent, self._engine.caller.brakes)
        try:
            if problem := await self._wait_to_start(task, place):
                self._board.close_task(Handoff(task.key, task.agent, "", problem=problem, change=task.spec.start))
                return
            await place.take(urgent=bool(task.spec.chore) and task.spec.output == "land")
            await self._journal.commit(Waiting(agent=task.agent, on="workspace"))
            if desk_name(task) in self._saved:
                # Reading a long transcript holds the loop. One at a time, the first are at work while the rest load.
                async with self._resuming:
                    await asyncio.sleep(0)
            desk = await self._desk(task)
            desk.users += 1
            handoff = await self._work(task, desk, place)
            desk.users -= 1
            if handoff.problem and task.spec.parent:
                handoff = await self._with_last_reports(task, handoff, place)
            if ahead := self._reports_after.pop(task.key, ""):
                await self._board.handoff(ahead)
            self._board.close_task(handoff)
            place.leave()
            if not task.spec.workspace:
                await desk.workspace.remove()
        except Exception as error:
            self._on_failure(error)
        finally:
            place.leave()
            del self._running[task.key], self.places[task.key]

    async def _wait_to_start(self, task: Task, place: Place) -> str:
        """Why it never can, if so."""
        try:
            async with place.interruptible() if desk_name(task) not in self._saved else nullcontext():
                return await self._wait_for_others(task, place)
        except StoppedError as error:
            return str(error)

    async def _wait_for_others(self, task: Task, place: Place) -> str:
        for earlier in (self._board.tasks[key] for key in task.spec.after):
            if not earlier.handoff:
                place.leave_to_wait(detail=earlier.agent)
            if (await self._board.handoff(earlier.key)).problem:
                return f"it never started, because it depends on {earlier.agent}, who did not finish"
        if self._engine.mechanisms.megafiles.is_busy(task):
            place.leave_to_wait()
            await self._engine.mechanisms.megafiles.wait_for_quiet(task)
        return ""

    async def _with_last_reports(self, task: Task, handoff: Handoff, place: Place) -> Handoff:
        """An agent that cannot go on leaves its subtasks running. What they report goes up with its own handoff."""
        for subtask in self._board.opened_by(task.agent, ""):
            if not subtask.handoff:
                place.leave_to_wait()
                await self._board.handoff(subtask.key)
        unread = [letter.text for letter in self._board.mail.unread(task.agent) if letter.is_handoff]
        reports = "".join(f"\n- {one_line(text, 300)}" for text in unread[:_MOST_LAST_REPORTS])
        note = f"{handoff.note} It did not read {counted(len(unread), 'report')}:{reports}".strip()
        return replace(handoff, note=note) if unread else handoff

    async def _work(self, task: Task, desk: Desk, place: Place) -> Handoff:
        kit = self._engine.kits[task.spec.role]
        given = task, kit, self._hub, self._journal, desk, place
        try:
            handoff = await (OutsideAgent(*given, self._loans) if kit.model.program else Agent(*given)).work()
        except ToolError as error:
            handoff = Handoff(task.key, task.agent, "", problem=f"its workspace is unusable. {error}")
        finally:
            if task.key in desk.with_background:
                with suppress(ToolError):  # They have ended, and only the look at the files failed.
                    await desk.workspace.end_background(task.key)
        if task.spec.output == "explore" and not handoff.problem:
            return handoff  # Its files are in the memory.
        untouched = task.spec.output != "land" and task.spec.start and desk.change.files == task.spec.start.files
        if (
            task.spec.workspace
            or not desk.change.files
            or untouched
            or (task.spec.chore and task.spec.output != "land")
        ):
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
        # Shoal reads a program's files while it runs, as it does those of agents that share a workspace.
        shared = bool(task.spec.workspace or self._engine.kits[task.spec.role].model.program)
        workspace = await self._engine.workspaces.open(owner, change, shared, task.spec.output != "answer")
        desk = Desk(name, workspace, self._hub, self._journal, saved)
        if not saved:
            desk.record(change)
            if task.spec.role != MERGER:
                await desk.follow()
        return desk
