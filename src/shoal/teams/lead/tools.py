from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field

from shoal import Call, Strings, Task, TaskSpec, Tool, ToolError, WaitFor, Word
from shoal.teams.common.tools import LIST_AGENTS, SEND_MESSAGE, WAIT_FOR_UPDATES, title_of
from shoal.teams.lead.options import Options, Phase


class _Delegation(BaseModel):
    task: str = Field(min_length=1, description="All that the worker needs to know. Start with a one-line title.")
    agent: str | None = Field(None, description="An earlier worker, to resume it with its context.")
    attach: Strings = Field([], max_length=20, description="Paths of text files to show it, in place of copying them.")


class _PhasedDelegation(_Delegation):
    phase: Annotated[Phase | None, Word] = Field(None, description="Only an implement worker's edits land.")


class LeadTools:
    """The lead's tools, and the rules of phase and size that they enforce."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def tools(self) -> list[Tool[Any]]:
        options = self._options
        returns = "its report" if options.wait == "blocking" else "at once"
        arguments = _PhasedDelegation if options.prompt == "piv" else _Delegation
        description = f"Give a worker a task. Returns {returns}."
        delegating = Tool("delegate_agent", description, arguments, self._delegate, waits_for_commands=True)
        return [delegating, WAIT_FOR_UPDATES, LIST_AGENTS, SEND_MESSAGE]

    async def unmet_size(self, call: Call) -> str:
        size, used = self._options.size, len(await call.workers())
        if size and used < size:
            return f"This team has exactly {size} workers and you have used {used}. Give {size - used} more a task."
        return ""

    async def _delegate(self, call: Call, delegation: _Delegation) -> str | WaitFor:
        options, name, workers = self._options, (delegation.agent or "").strip(), await call.workers()
        if name not in workers and len(workers) >= options.workers:
            idle = ", ".join(agent for agent, task in workers.items() if task.handoff) or "none yet, so wait for one"
            raise ToolError(f"You have all your {options.workers} workers. Resume one with `agent`. Idle: {idle}.")
        phase = self._phase(delegation, call.task, await call.subtasks())
        lands = phase in ("", "implement")
        spec = TaskSpec(
            "worker",
            call.prompt("brief", task=delegation.task, phase=phase, colleagues=list(workers)),
            agent=name,
            title=title_of(delegation.task),
            label=phase,
            output="land" if lands else "report",
            workspace=options.shared_workspace if lands else "",
            notify=options.wait == "async",
            attach=tuple(delegation.attach),
        )
        task, note = await call.delegate(spec)
        if options.wait == "blocking":
            return WaitFor(task, note)
        return f"{'Resumed' if name in workers else 'Started'} {task.agent}. {note}".strip()

    def _phase(self, delegation: _Delegation, own: Task, subtasks: Sequence[Task]) -> str:
        if not isinstance(delegation, _PhasedDelegation):
            return ""
        allowed = self._options.delegated
        phase = delegation.phase or ("implement" if "implement" in allowed else allowed[0])
        if phase not in allowed:
            raise ToolError(f"Workers are used only to {' and '.join(allowed)}. The {phase} phase is yours to do.")
        if self._options.phases == "auto":
            return phase
        if subtasks and subtasks[-1].spec.parent == own.key and subtasks[-1].spec.label == phase:
            return phase  # The phase goes on, so there is no need to look through what may be thousands of tasks.
        earlier = [task for task in subtasks if task.spec.parent == own.key]
        if busy := [task for task in earlier if not task.handoff and task.spec.label != phase]:
            raise ToolError(f"{busy[0].agent} is still in the {busy[0].spec.label} phase. Wait for it to end.")
        if phase == "plan" and any(task.spec.label != "plan" for task in earlier):
            raise ToolError("The plan phase is over. Settle what is still open yourself.")
        return phase
