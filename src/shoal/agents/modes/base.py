"""How a model is asked, and how its reply becomes calls: native tools, fenced commands, or whole files."""

import json
import re
from dataclasses import dataclass
from typing import Any, Protocol

from shoal.agents.context.transcript import Transcript
from shoal.agents.modes.replies import shell_commands
from shoal.agents.tools.base import Call, Tool
from shoal.core.conversation import Message, Prompt, Reply, Request, ToolCall, ToolResult, ToolSchema

Calls = list[tuple[str, dict[str, Any]]]
"""Tool names, each with its arguments."""

_ENDING = re.compile(r"^[\s*_#>`]*(DONE|PARTIAL|BLOCKED)\b[\s*_`:.!-]*", re.MULTILINE)


class Mode(Protocol):
    """A way to ask a model for actions."""

    tools: dict[str, Tool[Any]]
    keeps_context: bool
    """Whether requests extend one conversation. Otherwise each is made afresh, and needs no compacting."""

    async def request(self, transcript: Transcript, call: Call) -> Request: ...

    async def calls(self, reply: Reply, call: Call) -> Calls:
        """The calls that a reply without native ones stands for. With none, the model is corrected."""


def numbered(calls: Calls, step: int) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(f"step_{step}_{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(calls))


@dataclass
class NativeTools:
    """The mode for a model that calls tools."""

    _system: str
    tools: dict[str, Tool[Any]]
    _schemas: list[ToolSchema]
    keeps_context = True

    async def request(self, transcript: Transcript, call: Call) -> Request:
        return Request(self._system, tuple(transcript.messages), self._schemas)

    async def calls(self, reply: Reply, call: Call) -> Calls:
        return []


@dataclass
class FencedCommands:
    """The mode for a model that replies with shell commands in fenced blocks."""

    _system: str
    tools: dict[str, Tool[Any]]
    keeps_context = True

    async def request(self, transcript: Transcript, call: Call) -> Request:
        return Request(self._system, [_as_plain(message) for message in transcript.messages])

    async def calls(self, reply: Reply, call: Call) -> Calls:
        # With commands in the reply, DONE is a guess: the model has not seen their output yet.
        if commands := shell_commands(reply.text):
            return [("bash", {"command": command}) for command in commands]
        if ending := _ENDING.search(reply.text):
            summary = reply.text[ending.end() :].strip() or reply.text[: ending.start()].strip()
            return [("finish", {"summary": summary} | ({} if ending[1] == "DONE" else {"outcome": ending[1].lower()}))]
        return []


def _as_plain(message: Message) -> Message:
    if isinstance(message, ToolResult):
        return Prompt(f"Output:\n{message.text}" if message.name == "bash" else message.text)
    if isinstance(message, Reply) and message.calls:  # From before a resume that changed the model.
        return Reply("\n".join([message.text, *(f"{call.name} {call.arguments}" for call in message.calls)]))
    return message
