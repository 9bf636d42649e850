import asyncio
from collections.abc import Collection, Mapping, Sequence

from shoal.core.errors import ToolError
from shoal.core.text import excerpt, listed, one_line
from shoal.core.work import USER, Handoff, Letter, Outlook, Task, TaskSpec
from shoal.journal.events import Event, HeadJudged, Landed, RunCreated, TaskClosed, TaskOpened
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.registry import Mechanisms
from shoal.research.research import Research
from shoal.run.delivery.leftovers import Inheritance
from shoal.tasks import soundness

_SAYING = ("say", "say-all")
_MESSAGES_KEPT = 5
_REPORT_BYTES = 12_000


class HubTasks:
    """The hub's tasks and messages."""

    def __init__(
        self, context: MechanismContext, mechanisms: Mechanisms, created: RunCreated, research: Research | None
    ) -> None:
        self._context = context
        self._task_tree = context.task_tree
        self._mechanisms = mechanisms
        self._research = research
        self._earlier_run = created.background
        self._inheritance = Inheritance(context, created.leftovers)
        self._version = 0
        self._changed = asyncio.Event()
        context.journal.listeners.append(self._hear)

    async def open_task(self, key: str, spec: TaskSpec) -> Task:
        if key not in self._task_tree.tasks:
            roles, is_stored = self._context.role_setups, self._context.store.has
            soundness.require_sound(spec, roles, self._task_tree.tasks, is_stored, competes=bool(self._research))
            spec = self._inheritance.handed_to(spec)
            if spec.builds_on:
                if not self._research:
                    raise ToolError("This run has no research memory.")
                spec = spec.but(start=await self._research.starting_files(spec))
        return self._task_tree.open_task(key, spec)

    async def wait_for_task(self, key: str) -> Handoff:
        return await self._task_tree.handoff(key)

    async def wait_for_tasks(self, keys: Sequence[str]) -> Sequence[tuple[int, Handoff]]:
        handoffs = [await self._task_tree.handoff(key) for key in keys]
        return sorted(enumerate(handoffs), key=lambda pair: self._task_tree.tasks[keys[pair[0]]].ended)

    async def subtasks(self, parent: str, before: str = "") -> Sequence[Task]:
        return self._task_tree.opened_by(self._task_tree.tasks[parent].agent, before)

    async def workers(self, parent: str, before: str = "") -> Mapping[str, Task]:
        return self._task_tree.workers_of(self._task_tree.tasks[parent].agent, before)

    async def send(self, key: str, sender: str, recipient: str, text: str) -> None:
        if key in self._task_tree.mail.sent:
            return
        task = self._task_tree.latest.get(recipient)
        if not task or task.handoff or recipient == sender:
            others = listed((task.agent for task in self._task_tree.open.values() if task.agent != sender), 30)
            raise ToolError(f"{one_line(recipient)} is not another agent at work. Those are: {others or 'none'}.")
        most = self._context.role_setups[task.spec.role].role.most_letters
        if most is not None and self._task_tree.mail.from_agents[recipient] >= most:
            raise ToolError(f"{task.agent} has had all the messages that one task can take.")
        self._task_tree.mail.send(key, recipient, Letter(sender, text))

    async def read_letters(self, key: str, agent: str, most: int) -> Sequence[Letter]:
        return self._task_tree.mail.read(key, agent, most)

    async def wait_for_letters(self, key: str, agent: str) -> bool:
        while not self._task_tree.mail.has_letters(key, agent) and self._task_tree.expects_handoff(agent):
            await self._task_tree.mail.next_arrival(agent)
        return any(letter.sender == USER for letter in self._task_tree.mail.unread(agent))

    async def briefing(self, task: str) -> str:
        owner = self._task_tree.tasks[task]
        handoffs = [handoff for _, handoff in await self.wait_for_tasks(owner.spec.after)]
        reports = [excerpt(each.report(), max(300, _REPORT_BYTES // len(handoffs))) for each in handoffs[:40]]
        groundwork = self._context.prompt("groundwork", reports=reports) if reports else ""
        # An agent that starts afresh has forgotten what the user told everyone.
        requests = self._context.journal.steering() if owner.spec.fresh else []
        told = [each.text for each in requests if each.action in _SAYING and not each.agent]
        said = (
            f"Message from {USER}:\n{excerpt(text, _REPORT_BYTES // _MESSAGES_KEPT)}" for text in told[-_MESSAGES_KEPT:]
        )
        earlier = self._background(owner), self._inheritance.briefing(owner.spec)
        briefings = (each.briefing(owner) for each in self._mechanisms)
        return "\n\n".join(filter(None, (*said, *earlier, groundwork, *briefings)))

    async def notices(self, task: str, base: str) -> Mapping[str, str]:
        owner = self._task_tree.tasks[task]
        return {key: text for each in self._mechanisms for key, text in each.notices(owner, base).items()}

    async def news(self, task: str, paths: Collection[str]) -> str:
        owner = self._task_tree.tasks[task]
        return "\n\n".join(filter(None, (each.news(owner, paths) for each in self._mechanisms)))

    async def outlook(self, after: int) -> Outlook:
        for each in self._mechanisms:
            if outlook := await each.outlook(after):
                return outlook
        while self._version == after:
            await self._changed.wait()
        judge, trunk = self._context.judge, self._context.trunk
        verdict = judge.known(trunk.head.tree) if judge else None
        return Outlook(
            self._version,
            working=len(self._task_tree.open),
            passes=not judge or bool(verdict and verdict.green),
            has_failing_tests=bool(verdict and verdict.failing),
            landings=len(trunk.commits) - 1,
        )

    def _hear(self, event: Event) -> None:
        if isinstance(event, TaskOpened | TaskClosed | Landed | HeadJudged):
            self._version += 1
            self._changed.set()
            self._changed.clear()

    def _background(self, task: Task) -> str:
        text, spec = self._earlier_run, task.spec
        if not text or spec.parent or spec.apart or task.is_system_task:
            return ""
        return self._context.prompt("earlier-run", background=text)
