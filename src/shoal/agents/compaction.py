"""Starting a crowded context again from a summary. No reply is carried over, so no call can lose its result."""

from collections.abc import Sequence

from shoal.agents.templates import Templates
from shoal.agents.tool import Call
from shoal.agents.window import BYTES_A_TOKEN, Window
from shoal.core.conversation import Message, Reply, ToolResult
from shoal.core.text import encode, excerpt

_MOST_WORKERS_NAMED = 50


def as_text(message: Message, speaker: str = "you") -> str:
    if isinstance(message, Reply):
        return "\n".join([f"[{speaker}]", message.text, *(f"{call.name} {call.arguments}" for call in message.calls)])
    return f"[{message.name} result]\n{message.text}" if isinstance(message, ToolResult) else f"[note]\n{message.text}"


async def fresh_start(
    messages: Sequence[Message], brief: str, summary: str, call: Call, window: Window, templates: Templates
) -> str:
    """The one message that takes the place of `messages`. It fills at most half of what compaction allows."""
    texts = [as_text(message) for message in messages]
    history = await call.desk.workspace.keep_text("\n\n".join(texts))
    allowed = int(min(window.room * 0.75, window.compact_at)) * BYTES_A_TOKEN - window.fixed - len(encode(brief))
    room = max(600, min(allowed // 2, 60_000))
    summary = excerpt(summary, room // 2)
    room -= len(encode(summary))
    each, latest = max(300, room // 3), []
    for text in reversed(texts[1:]):
        shown = excerpt(text, each, history)
        if (room := room - len(encode(shown))) < 0:
            break
        latest.append(shown)
    workers = await call.workers()
    # A list of thousands would fill the new context. Those at work matter most.
    named = set(sorted(workers, key=lambda agent: workers[agent].handoff is not None)[:_MOST_WORKERS_NAMED])
    subtasks = {agent: "finished" if task.handoff else "working" for agent, task in workers.items() if agent in named}
    return templates.render(
        "compacted",
        brief=brief,
        summary=summary,
        latest=latest[::-1],
        history=history,
        subtasks=subtasks,
        unnamed=len(workers) - len(named),
    )
