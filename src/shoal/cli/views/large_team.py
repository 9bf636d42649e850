"""Telling what a team is doing when it has too many agents to list."""

from collections import Counter
from heapq import nsmallest

from shoal.core.text import counted
from shoal.journal.folds.activity import AgentProgress
from shoal.journal.folds.progress import Progress

_MOST_TOP_AGENTS = 3
_WAITS = {
    "place": "queued",
    "landing": "to land",
    "retry": "to retry",
    "machine": "for the machine",
    "provider": "for a provider",
    "": "starting",
}
_IDLE = ("place", "agents")
"""These waits may last as long as the run does, with nothing wrong."""


def worth_showing(progress: Progress, room: int) -> list[AgentProgress]:
    """Every busy agent if they fit, in a steady order. Otherwise the top ones, and those longest at one step."""
    busy = progress.busy.values()
    if len(busy) <= room:
        return sorted(busy, key=lambda agent: not agent.top_level)
    top = [agent for agent in busy if agent.top_level]
    if len(top) > _MOST_TOP_AGENTS:  # They are equals, and would crowd out whoever is stuck.
        top = []
    others = (agent for agent in busy if not (top and agent.top_level))
    slowest = nsmallest(room, others, key=lambda agent: (agent.waiting_on in _IDLE, agent.since))
    return [*top, *slowest][: max(0, room)]


def headcount(progress: Progress) -> str:
    waiting = sum(agent.state == "waiting" for agent in progress.busy.values())
    working, done = len(progress.busy) - waiting, len(progress.agents) - len(progress.busy)
    return f"{working:,} working, {waiting:,} waiting, {done:,} done"


def activities(progress: Progress) -> list[tuple[str, str]]:
    """For those that work and those that wait, how many do what."""
    working, waiting = Counter[str](), Counter[str]()
    for agent in progress.busy.values():
        if agent.state == "working":
            working[agent.activity.partition(" ")[0]] += 1
        else:
            waiting[agent.waiting_on] += 1
    doing = {"thinking": "thinking", "working": "between steps"}
    rows = {
        "Working": [f"{count:,} {doing.get(what, f'in {what}')}" for what, count in working.most_common(4)],
        "Waiting": [f"{count:,} {_WAITS.get(on, f'for {on}')}" for on, count in waiting.most_common(4)],
    }
    return [(label, ", ".join(parts)) for label, parts in rows.items() if parts]


def landings(progress: Progress, now: float) -> str:
    lately = progress.landed_in_last_minute(now)
    rate = f" ({lately:,} in the last minute)" if progress.landed and progress.elapsed_at(now) > 60 else ""
    conflicts = f", {counted(progress.conflicts, 'conflict')}" if progress.conflicts else ""
    return f"{progress.landed:,} landed{rate}{conflicts}"
