"""Starting, resuming and reading runs from Python."""

from shoal.api.launch import resume, resume_async, start, start_async
from shoal.api.results import Event, Run, open_run, runs

__all__ = ["Event", "Run", "open_run", "resume", "resume_async", "runs", "start", "start_async"]
