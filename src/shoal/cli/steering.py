"""`stop` and `say`: leaving requests for a run in its journal."""

import os
import time
from pathlib import Path

from shoal.cli.records import read_progress, require_agent
from shoal.cli.summary import summary
from shoal.cli.terminal import show, tell
from shoal.core.errors import RunError, UsageError
from shoal.core.text import encode
from shoal.journal.reader import JournalReader
from shoal.run.home import find_run, shoal_home

_MESSAGE_BYTES = 100_000
_POLL_SECONDS = 0.1


def stop(folder: Path, name: str | None, wait: float) -> None:
    run = find_run(shoal_home(os.environ), folder, name)
    if not run.is_running():
        show([f"Run {run.name} is not running. Its status is {read_progress(run).status}."])
        return
    with JournalReader(run.journal) as reader:
        reader.steer("stop")
    tell(f"Asked run {run.name} to stop.")
    if not wait:
        return
    deadline = time.monotonic() + wait
    while run.is_running():
        if time.monotonic() > deadline:
            raise RunError(
                f"Run {run.name} has not ended after {wait:g} s; it may be saving or judging its work.",
                f"The request stands. Follow it with shoal status {run.name}.",
            )
        time.sleep(_POLL_SECONDS)
    show(summary(read_progress(run)))


def say(folder: Path, name: str | None, text: str, agent: str) -> None:
    data = encode(text)
    if not text.strip():
        raise UsageError("The message is empty.")
    if len(data) > _MESSAGE_BYTES:
        raise UsageError(f"The message has {len(data):,} bytes, and the limit is 100 KB.", "Send a shorter one.")
    run = find_run(shoal_home(os.environ), folder, name)
    if name is None and text == run.name:
        raise UsageError("That is the run's id, and the message is missing.", f'Write shoal say {run.name} "TEXT".')
    if agent:
        require_agent(run, agent)
    with JournalReader(run.journal) as reader:
        reader.steer("say", agent, data.decode())
    progress, recipient = read_progress(run), agent or "the team's top agents"
    if progress.status == "running":
        show([f"Left for {recipient}. An agent reads its messages between steps."])
        return
    show([f"Run {run.name} is not running, so the message for {recipient} is delivered on resume."])
    if progress.resumable:
        show([f"Resume: shoal resume {run.name}"])
    else:
        show([f"Its team has ended ({progress.status}), though, so there may be no agent left to read it."])
