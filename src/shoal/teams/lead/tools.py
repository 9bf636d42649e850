"""The lead's tools, and the rules of phase and size that they enforce."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field

from shoal.run.team import Call, Task, TaskSpec, Tool, ToolError, WaitFor, Word
from shoal.teams.lead.options import Options, Phase


class NoArguments(BaseModel):
    pass


class Delegation(BaseModel):
    task: str = Field(min_length=1, description="All that the worker needs to know. Start with a one-line title.")
    agent: str | None = Field(None, description="An earlier worker, to resume it with its context.")


class PhasedDelegation(Delegation):
    phase: Annotated[Phase | None, Word] = Field(None, description="Only an implement worker's edits land.")


class Note(BaseModel):
    to: str
    text: str = Field(min_length=1)


async def _send(call: Call, note: Note) -> str:
    await call.send(note.to.strip(), note.text)
    return f"{note.to} will read it before its next step."


SEND_MESSAGE = Tool("send_message", "Send a short message to an agent that is at work.", Note, _send)


class Leading:
    def __init__(self, options: Options) -> None:
        self._options = options

    def tools(self) -> list[Tool[Any]]:
        options = self._options
        returns = "its report" if options.wait == "blocking" else "at once"
        arguments = PhasedDelegation if options.prompt == "piv" else Delegation
        return [
            Tool("delegate_agent", f"Give a worker a task. Returns {returns}.", arguments, self._delegate),
            Tool("wait_for_updates", "Wait, at no cost, for the next report or message.", NoArguments, self._wait),
            Tool("list_agents", "List your workers and what each is doing.", NoArguments, self._list),
            SEND_MESSAGE,
        ]

    async def unmet_size(self, call: Call) -> str:
        size, used = self._options.size, len(await call.workers())
        if size and used < size:
            return f"This team has exactly {size} workers and you have used {used}. Give {size - used} more a task."
        return ""

    async def _delegate(self, call: Call, delegation: Delegation) -> str | WaitFor:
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
            title=delegation.task.strip().partition("\n")[0].strip("#* "),
            label=phase,
            output="land" if lands else "report",
            workspace=options.shared_workspace if lands else "",
            notify=options.wait == "async",
        )
        task, note = await call.delegate(spec)
        if options.wait == "blocking":
            return WaitFor(task, note)
        return f"{'Resumed' if name in workers else 'Started'} {task.agent}. {note}".strip()

    def _phase(self, delegation: Delegation, own: Task, subtasks: Sequence[Task]) -> str:
        if not isinstance(delegation, PhasedDelegation):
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

    async def _wait(self, call: Call, _: NoArguments) -> str:
        news = await call.wait_for_letters() or "Nobody is working, so there is nothing to wait for."
        working = [task for task in await call.subtasks() if not task.handoff]
        return f"{news}\n\n{_by_phase(working)}"

    async def _list(self, call: Call, _: NoArguments) -> str:
        lines = [
            f"{agent} ({', '.join(filter(None, (task.spec.label, _state(task))))}): {task.spec.title}"
            for agent, task in (await call.workers()).items()
        ]
        return "\n".join(lines) or "You have no workers yet."


def _state(task: Task) -> str:
    return "working" if not task.handoff else "did not finish" if task.handoff.problem else "finished"


def _by_phase(working: Sequence[Task]) -> str:
    names = [f"{task.agent} ({task.spec.label})" if task.spec.label else task.agent for task in working[:20]]
    more = f" and {len(working) - 20} more" if len(working) > 20 else ""
    return f"Still working: {', '.join(names)}{more}." if working else "No worker is at work now."
