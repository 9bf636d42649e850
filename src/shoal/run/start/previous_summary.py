"""What a run has to tell the run that works on from it."""

from collections.abc import Iterator, Sequence

from shoal.core.text import counted, encode, excerpt, listed, one_line
from shoal.core.work import MERGER, Handoff
from shoal.journal.events import RunCreated, SessionEnded, SessionStarted, TaskClosed, TaskOpened
from shoal.journal.reader import JournalReader

_PART_BYTES = 2000
_REPORTS_BYTES = 10_000
_IN_FULL = 2
_LINE = 400


def summary_for_next_run(journal: JournalReader, later_commits: Sequence[str], tells_of_unlanded: bool) -> str:
    created, session, ended = journal.last(RunCreated), journal.last(SessionStarted), journal.last(SessionEnded)
    assert created and session and ended
    parts = [
        f"Its goal:\n{excerpt(str(session.config['goal']), _PART_BYTES)}",
        f"How it ended: {ended.status}. {excerpt(ended.reason, _PART_BYTES)}",
        *_reports(journal),
    ]
    if ended.kept and tells_of_unlanded:
        parts.append(f"Not in your files, because it did not land: {one_line(listed(ended.kept.values(), 10), 1000)}")
    if later_commits:
        parts.append(f"The user has committed since: {listed((one_line(each, 80) for each in later_commits), 10)}")
    if created.background:
        parts.append(f"It followed another run. {excerpt(created.background, _PART_BYTES)}")
    return "\n\n".join(parts)


def _reports(journal: JournalReader) -> Iterator[str]:
    """The tasks' reports: those of the top agents first, then what went wrong, then the rest, newest first."""
    specs = {event.key: event.spec for event in journal.events(TaskOpened) if event.spec.role != MERGER}
    closed = {event.key: event.handoff for event in journal.events(TaskClosed) if event.key in specs}
    top = [key for key in closed if not specs[key].parent and not specs[key].chore][-_IN_FULL:]
    yield from (excerpt(closed[key].report(), _PART_BYTES) for key in top)
    cut_short = [
        Handoff(key, spec.agent, "", problem="the run ended first") for key, spec in specs.items() if key not in closed
    ]
    others = [*cut_short, *(handoff for key, handoff in reversed(closed.items()) if key not in top)]
    lines: list[str] = []
    room = _REPORTS_BYTES
    for handoff in sorted(others, key=lambda each: not each.problem):
        line = f"- {specs[handoff.task].title}: {one_line(handoff.report(), _LINE)}"
        if (room := room - len(encode(line))) < 0:
            lines.append(f"- and {counted(len(others) - len(lines), 'more task')}")
            break
        lines.append(line)
    if lines:
        yield "\n".join(["Its other tasks:", *lines])
