"""The last words and the exit code of a command that saw a run to its end."""

from shoal.cli.views.summary import summary
from shoal.cli.views.terminal import show, show_json, tell
from shoal.journal.folds.progress import Progress
from shoal.journal.reports.status import report

_EXIT_CODES = {
    "passed": 0,
    "finished": 0,
    "review": 4,
    "incomplete": 1,
    "failed": 1,
    "error": 1,
    "interrupted": 1,
    "budget": 3,
    "time": 3,
    "stopped": 3,
}


def close_with(progress: Progress, as_json: bool) -> int:
    tell("")
    if as_json:
        tell(*summary(progress))
        show_json(report(progress))
    else:
        show(summary(progress))
    return _EXIT_CODES[progress.status]
