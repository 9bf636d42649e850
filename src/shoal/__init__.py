"""Shoal puts a team of coding agents on one goal and returns a branch that it checked itself.

The names here and in `shoal.testing` are the Python API, which docs/api.md describes. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.api import Event, Run, open_run, resume, resume_async, runs, start, start_async
    from shoal.core.errors import ShoalError, ToolError, UsageError
    from shoal.run.team_api import (
        Allowance,
        Analysis,
        Call,
        Change,
        CommandResult,
        Count,
        Crew,
        Handoff,
        Landing,
        Listing,
        Outlook,
        Role,
        Section,
        Share,
        Strings,
        Survey,
        Task,
        TaskSpec,
        Team,
        Tool,
        Verdict,
        WaitFor,
        Word,
        is_gain,
        likeness,
        named_after,
        plain_list,
    )
else:

    def __getattr__(name: str) -> object:
        """Names are loaded at first use, since `shoal --help` imports this module too."""
        if name in __all__:
            for home in ("shoal.core.errors", "shoal.run.team_api", "shoal.api"):
                if hasattr(module := import_module(home), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


__all__ = [
    "Allowance",
    "Analysis",
    "Call",
    "Change",
    "CommandResult",
    "Count",
    "Crew",
    "Event",
    "Handoff",
    "Landing",
    "Listing",
    "Outlook",
    "Role",
    "Run",
    "Section",
    "Share",
    "ShoalError",
    "Strings",
    "Survey",
    "Task",
    "TaskSpec",
    "Team",
    "Tool",
    "ToolError",
    "UsageError",
    "Verdict",
    "WaitFor",
    "Word",
    "is_gain",
    "likeness",
    "named_after",
    "open_run",
    "plain_list",
    "resume",
    "resume_async",
    "runs",
    "start",
    "start_async",
]
