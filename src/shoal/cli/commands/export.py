"""`export`: a run, in formats that other tools read."""

import os
from pathlib import Path

from shoal.cli.views.terminal import show
from shoal.config.loading.validation import did_you_mean
from shoal.core.errors import UsageError
from shoal.core.folders import shoal_home
from shoal.core.text import counted, one_line
from shoal.export.lines import FILE, write_events
from shoal.export.source import ExportSource
from shoal.export.trajectories import TOP, write_trajectories
from shoal.stored.home import find_run
from shoal.stored.stored_run import StoredRun

_FORMATS = ("atif", "events")


def export_run(folder: Path, name: str | None, form: str, out: Path) -> None:
    if (wanted := form.strip().lower()) not in _FORMATS:
        hint = f"{did_you_mean(wanted, _FORMATS)} Use atif for trajectories, or events for the journal as JSON Lines."
        raise UsageError(f'There is no format "{one_line(form, 60)}".', hint.strip())
    run, out = find_run(shoal_home(os.environ), folder, name), Path(os.path.expanduser(out))
    with StoredRun(run) as stored:
        source = ExportSource(stored, os.environ)
        if wanted == "events":
            write_events(source, out)
            show([f"Wrote {counted(stored.count, 'event')} of run {run.name} to {out / FILE}."])
        else:
            agents = counted(write_trajectories(source, out), "agent")
            show([f"Wrote run {run.name} to {out / TOP}, and {agents} beside it as trajectory.AGENT.json."])
    if stored.is_running:
        show(["The run is still going, so this is what it has done so far."])
