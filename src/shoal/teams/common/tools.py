"""Tools for talking to other agents, and for following those that work for one."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from shoal import Call, Task, Tool, ToolError

_NEVER_CUT = 40
"""How many characters of a report are shown, however little room there is."""


class NoArguments(BaseModel):
    """The arguments of a tool that takes none."""


class _Message(BaseModel):
    to: str
    text: str = Field(min_length=1)


class _ShortMessage(_Message):
    text: str = Field(min_length=1, max_length=600)


def title_of(task: str) -> str:
    return task.strip().partition("\n")[0].strip("#* ")


async def _send(call: Call, message: _Message) -> str:
    await call.send(message.to.strip(), message.text)
    return f"{message.to} will read it before its next step."


async def _wait(call: Call, _: NoArguments) -> str:
    news = await call.wait_for_letters() or "Nobody is working, so there is nothing to wait for."
    subtasks = await call.subtasks()
    text = f"{news}\n\n{_still_working([task for task in subtasks if not task.handoff])}"
    failures = (task.handoff.report() for task in subtasks if task.handoff and task.handoff.problem)
    if any(report[:_NEVER_CUT] in news for report in failures):
        raise ToolError(text)  # So that a `finish` in the same reply does not pass over it.
    return text


async def _list(call: Call, _: NoArguments) -> str:
    lines = [
        f"{agent} ({', '.join(filter(None, (task.spec.label, _state(task))))}): {task.spec.title}"
        for agent, task in (await call.workers()).items()
    ]
    return "\n".join(lines) or "You have no workers yet."


def _state(task: Task) -> str:
    return "working" if not task.handoff else "did not finish" if task.handoff.problem else "finished"


def _still_working(working: Sequence[Task]) -> str:
    names = [f"{task.agent} ({task.spec.label})" if task.spec.label else task.agent for task in working[:20]]
    more = f" and {len(working) - 20} more" if len(working) > 20 else ""
    return f"Still working: {', '.join(names)}{more}." if working else "No worker is at work now."


SEND_MESSAGE = Tool("send_message", "Send a short message to an agent that is at work.", _Message, _send)
SEND_SHORT_MESSAGE = Tool(SEND_MESSAGE.name, SEND_MESSAGE.description, _ShortMessage, _send)
WAIT_FOR_UPDATES = Tool("wait_for_updates", "Wait, at no cost, for the next report or message.", NoArguments, _wait)
LIST_AGENTS = Tool("list_agents", "List your workers and what each is doing.", NoArguments, _list)
