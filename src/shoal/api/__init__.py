"""Starting, resuming, continuing, merging and reading runs. The command line, the lab and MCP come through here too."""

from shoal.api.operations import (
    continue_run,
    continue_run_async,
    merge,
    merge_async,
    resume,
    resume_async,
    start,
    start_async,
)
from shoal.api.results import Event, Run, open_run, runs
from shoal.core.errors import ShoalError

__all__ = [
    "Event",
    "Run",
    "ShoalError",
    "continue_run",
    "continue_run_async",
    "merge",
    "merge_async",
    "open_run",
    "resume",
    "resume_async",
    "runs",
    "start",
    "start_async",
]
