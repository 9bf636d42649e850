import json
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from shoal.programs.drivers.output_events import OutputEvent

GATEWAY = "@shoal-gateway@"
"""Stands for the gateway's address, `http://127.0.0.1:PORT`, in arguments, variables and files. It has no path."""
SERVER = "shoal"
"""The name of the MCP server that has the team's tools."""
LONGEST_MS = 2_000_000_000
"""The longest timeout, of 23 days. A JavaScript timer that is set for much longer fires at once."""
ODD_SHAPE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
"""The errors that come of reading output with an unexpected shape."""


@dataclass(frozen=True)
class Launch:
    """One start of a program. Paths are as it sees them."""

    prompt: str
    conversation: str
    """The conversation to resume, if any."""
    model: str
    """The model's name. It is empty if the program is to choose, which it may only under a login."""
    api: str
    """What the gateway speaks: anthropic, chat, responses or gemini. Empty under a login, which has no gateway."""
    key: str
    """The key for the gateway, which is worth nothing elsewhere."""
    context: int
    max_output: int
    home: str
    folder: str
    """A folder for settings files, outside the repository."""
    tools: Sequence[str]
    """The command that starts the team's MCP server, on stdio. Its calls may take days."""
    command_seconds: float
    """The longest that one of the program's own commands may take."""
    workspace: str = ""
    """The folder that it starts in. Only `talk` is told."""


@dataclass(frozen=True)
class LaunchEnvironment:
    """The variables that a launch gets, and the files, by path, that are written before it."""

    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)


Talk = Callable[[Launch, StreamReader, StreamWriter], AsyncIterator[OutputEvent]]
"""Reads the program's stdout to its end. It may write to its stdin, if that is `talk`."""


@dataclass(frozen=True, kw_only=True)
class Driver:
    """All that differs between programs. Each has one module that fills this in."""

    command: Sequence[str] = ()
    """The program itself, unless the user names another."""
    arguments: Sequence[str] = ()
    """A word may hold {model}, {conversation}, {prompt}, {prompt_file} and {folder}."""
    resume_arguments: Sequence[str] | None = None
    """The words in place of `arguments`, to go on with a conversation. None if the same will do."""
    model_arguments: Sequence[str] = ()
    """The words in place of {model_arguments}, if a model is named."""
    stdin: Literal["prompt", "nothing", "talk"] = "prompt"
    environment: Callable[[Launch], LaunchEnvironment]
    talk: Talk

    provider: str = ""
    """Whose models it runs, if a model is named with no provider or not at all."""
    default_model: str = ""
    """The gateway's model if none is named. The program's own choice is often newer than the list of prices."""
    apis: Sequence[str] = ("anthropic", "chat", "responses", "gemini")
    """The wire formats that it speaks, the preferred one first."""
    package: str = ""
    """Its package on npm."""
    tested: Sequence[str] = ()
    """The versions that the tests have run."""

    login_files: Sequence[str] = ()
    """The files of a login, below the user's home."""
    login_env: Sequence[str] = ()
    login_hosts: Sequence[str] = ()
    reports_dollars: bool = False


def json_lines(reader_of: Callable[[], Callable[[dict[str, Any]], Iterable[OutputEvent]]]) -> Talk:
    """A `Talk` for a program that prints one JSON object a line. Each launch gets its own reader, with its state."""

    async def talk(launch: Launch, stdout: StreamReader, stdin: StreamWriter) -> AsyncIterator[OutputEvent]:
        read = reader_of()
        while not stdout.at_eof():
            try:
                events = list(read(json.loads(await stdout.readline())))
            except ODD_SHAPE:
                continue  # A banner, a line past the limit, or the shape of another version.
            for event in events:
                yield event

    return talk
