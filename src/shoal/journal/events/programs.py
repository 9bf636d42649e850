"""The transcript of an agent that an outside program plays. Its prompts are `Prompted`, like any agent's."""

from shoal.core.conversation import ToolCall, Usage
from shoal.journal.events.base import Event

FINISH_ID = "shoal-finish-"
"""The start of the id of a program's call of `finish`, which is only noted until it exits."""


class ProgramStarted(Event):
    """An outside program was launched for a task."""

    program: str
    login: bool = False


class ProgramBegan(Event):
    """The program named its conversation."""

    conversation: str
    """The program's own id for it. Empty if it could not be resumed, and is given up."""


class ProgramSaid(Event):
    """The program wrote some text."""

    text: str


class ProgramCalled(Event):
    """The program called a tool. A team's tool has a `key`, and `CallReturned` answers it; else `ProgramAnswered`."""

    call: ToolCall


class ProgramAnswered(Event):
    """One of the program's own tools returned."""

    call_id: str
    text: str
    failed: bool = False


class ProgramTotalled(Event):
    """What the program last gave as its conversation's totals, from which its next ones are subtracted.

    With a launch's `key`, it closes the account of that launch.
    """

    usage: Usage
    usd: float


class ProgramExited(Event):
    """The program's process ended."""

    code: int
    problem: str = ""
    """What went wrong, as far as its output and its exit code say. It decides nothing about its work."""


ProgramEvent = (
    ProgramStarted | ProgramBegan | ProgramSaid | ProgramCalled | ProgramAnswered | ProgramTotalled | ProgramExited
)
