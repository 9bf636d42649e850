"""What a run achieved and cost: as text for people, and as an object for scripts."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shoal.cli.crowd import activities, headcount, worth_showing
from shoal.cli.health import health_lines, health_report
from shoal.cli.wording import (
    budget_squeeze,
    columns,
    cost,
    cost_and_cap,
    dollars,
    duration,
    held_out_standing,
    indented,
    standing,
)
from shoal.core.text import counted, listed, one_line
from shoal.journal.events import HeadJudged
from shoal.journal.progress import Progress
from shoal.journal.spend import Tally

_MOST_ROWS = 10
_MOST_BUSY = 12
_WIDTH = 80
_TITLE_WIDTH = 24
_CLOSING_LINES = 8
_CLOSING_CHARACTERS = 800


def summary(progress: Progress) -> Iterator[str]:
    yield f"Run {progress.run}: {progress.status}. {_reason(progress)}".strip()
    yield ""
    for label, text in _facts(progress):
        yield f"  {label:<9}{text}"
    sections = (_busy, health_lines, _closing, _unfinished, _caveats, _kept, _next_steps)
    for lines in filter(None, (list(section(progress)) for section in sections)):
        yield ""
        yield from lines


def report(progress: Progress) -> dict[str, Any]:
    ending, spend, total = progress.ending, progress.spend, progress.spend.total
    delivered, first, last = ending or progress.branch, progress.first_verdict, _last_verdict(progress)
    return {
        "run": progress.run,
        "status": progress.status,
        "reason": _reason(progress),
        "resumable": progress.resumable,
        "team": progress.team,
        "branch": delivered.branch if delivered else None,
        "commit": delivered.commit if delivered else None,
        "take": (ending.take or None) if ending else None,
        "cost_usd": _usd(total),
        "cost_by_role": {name: _usd(tally) for name, tally in spend.by_role.items()},
        "cost_by_model": {name: _usd(tally) for name, tally in spend.by_model.items()},
        "cost_by_agent": {name: _usd(tally) for name, tally in spend.by_agent.items()},
        "reserved_usd": round(spend.reserved_usd, 8),
        "budget_usd": progress.budget,
        "calls": total.calls,
        "unpriced_calls": total.unpriced_calls,
        "tokens": {
            "total": total.tokens,
            "input": total.input,
            "output": total.output,
            "cache_read": total.cache_read,
            "cache_write": total.cache_write,
        },
        "agents": len(progress.agents),
        "waiting_for_budget": progress.waiting["budget"],
        "landed": progress.landed,
        "conflicts": progress.conflicts,
        "refused": progress.refusals,
        "changed_files": ending.changed_files if ending else None,
        "score": last.score if last else None,
        "score_at_start": first.score if first else None,
        "tests": _tests(last),
        "tests_at_start": _tests(first),
        "held_out": [
            {
                "seconds": round(point.seconds, 3),
                "commit": point.scored.commit,
                "tests": {"passed": point.scored.tests_passed, "total": point.scored.tests_total},
                "score": point.scored.score,
                "problem": point.scored.problem or None,
                "visible_tests": _tests(point.visible or first),
            }
            for point in progress.held_out
        ],
        "flaky": sorted(progress.flaky),
        "tokens_by_role": {name: tally.tokens for name, tally in spend.by_role.items()},
        "health": health_report(progress),
        "kept": ending.kept if ending else {},
        "caveats": _caveat_texts(progress),
        "seconds": round(progress.elapsed_at(time.time()), 3),
        "agent_states": {
            name: {"role": agent.role, "task": agent.title, "state": agent.state, "activity": agent.activity}
            for name, agent in progress.agents.items()
        },
    }


def _usd(tally: Tally) -> float | None:
    return None if tally.usd is None else round(tally.usd, 8)


def _tests(verdict: HeadJudged | None) -> dict[str, int] | None:
    if verdict is None or verdict.tests_total is None:
        return None
    return {"passed": verdict.tests_passed or 0, "total": verdict.tests_total}


def _last_verdict(progress: Progress) -> HeadJudged | None:
    """Of an ended run, the verdict on the delivered commit, which need not be the last one judged."""
    ending, verdict = progress.ending, progress.verdict
    if ending is None:
        return verdict
    if ending.tests_total is not None or ending.score is not None or ending.status == "passed":
        passed = ending.status == "passed"
        return HeadJudged(ending.commit or "", passed, ending.tests_passed, ending.tests_total, ending.score)
    return verdict if verdict and ending.commit in (None, verdict.commit) else None


def _reason(progress: Progress) -> str:
    if progress.status == "interrupted":
        return "Its process ended without closing the run."
    return progress.ending.reason if progress.ending else budget_squeeze(progress)


def _facts(progress: Progress) -> Iterator[tuple[str, str]]:
    first, last, spend, total = progress.first_verdict, _last_verdict(progress), progress.spend, progress.spend.total
    yield "Goal", one_line(progress.goal, _WIDTH - 11)
    if first:
        yield "Before", standing(first)
        yield "After" if progress.ending else "Now", standing(last) if last else "not judged"
    if progress.held_out:
        start, newest = progress.held_out[0].scored, progress.held_out[-1].scored
        is_stale = progress.ending is not None and newest.commit != progress.ending.commit
        when = f" in {newest.commit[:8]}, an earlier commit" if is_stale else ""
        yield "Held out", f"{held_out_standing(newest)}{when} (at the start, {held_out_standing(start, briefly=True)})"
    records = progress.health.records
    work = [counted(count, kind) for kind, count in records.items()] or [counted(progress.landed, "landing")]
    if progress.ending and progress.ending.commit:
        work.append(f"{counted(progress.ending.changed_files, 'file')} changed")
    work += [counted(n, noun) for n, noun in ((progress.conflicts, "conflict"), (progress.refusals, "refusal")) if n]
    if progress.status == "running" and progress.landed and progress.elapsed_at(time.time()) > 60:
        work[0] += f" ({progress.landed_in_last_minute(time.time()):,} in the last minute)"
    yield "Work", ", ".join(work)
    if leader := progress.health.leader:
        yield "Leader", f"{leader[:10]}; see shoal memory lineage {leader[:10]}"
    roles = Counter(agent.role for agent in progress.agents.values())
    yield "Team", f"{progress.team}: {', '.join(counted(count, role) for role, count in roles.items()) or 'no agents'}"
    if progress.status == "running" and len(progress.busy) > _MOST_BUSY:
        yield "", headcount(progress)
        yield from activities(progress)
    yield "Time", duration(progress.elapsed_at(time.time()))
    yield "Cost", f"{cost_and_cap(progress)}, in {counted(total.calls, 'call')}"
    if spend.reserved_usd:
        yield "", f"{dollars(spend.reserved_usd, total.known_usd)} reserved for calls in flight"
    if total.calls:
        yield "", f"by role: {_shares(spend.by_role, total)}"
        yield "", f"by model: {_shares(spend.by_model, total)}"
    if total.cache_hit_rate is not None:
        yield "Tokens", f"{total.input:,} in ({total.cache_hit_rate:.0%} from cache), {total.output:,} out"
        most_first = sorted(spend.by_role.items(), key=lambda pair: -pair[1].tokens)
        yield "", f"by role: {', '.join(f'{one_line(role)} {tally.tokens:,}' for role, tally in most_first)}"


def _shares(tallies: Mapping[str, Tally], total: Tally) -> str:
    dearest_first = sorted(tallies, key=lambda name: -tallies[name].known_usd)
    return ", ".join(f"{one_line(name)} {cost(tallies[name], total.known_usd)}" for name in dearest_first)


def _busy(progress: Progress) -> Iterator[str]:
    if progress.status == "running" and progress.busy:
        now, shown = time.time(), worth_showing(progress, _MOST_BUSY)
        yield "At work:" if len(shown) == len(progress.busy) else "At work, and longest at one step:"
        rows = [(each.name, one_line(each.title, _TITLE_WIDTH), duration(max(0, now - each.since))) for each in shown]
        width = max(map(len, lines := list(columns(rows, "  "))))
        for line, agent in zip(lines, shown, strict=True):
            yield f"{line:<{width}}  {one_line(agent.activity, max(20, _WIDTH - 2 - width))}"
        yield from _more(len(progress.busy) - len(shown))


def _closing(progress: Progress) -> Iterator[str]:
    # Of several independent attempts, the last to end is not the one that speaks for the result.
    alone = sum(agent.top_level for agent in progress.agents.values()) == 1
    ending, handoff = progress.ending, progress.closing
    if ending and handoff and (alone or handoff.commit == ending.commit) and (text := handoff.summary.strip()):
        brief = "\n".join(text[:_CLOSING_CHARACTERS].split("\n")[:_CLOSING_LINES])
        yield f"In the words of {one_line(handoff.agent)}:"
        yield indented(brief + (" …" if brief != text else ""), "  ")


def _unfinished(progress: Progress) -> Iterator[str]:
    agents = [agent for agent in progress.agents.values() if agent.state == "unfinished"]
    if agents:
        yield "Did not finish:"
        cut_short = [agent.name for agent in agents if agent.open_tasks]
        if len(cut_short) > _MOST_ROWS:
            yield f"  {len(cut_short):,} were at work when the run ended: {listed(cut_short, 2)}"
            agents = [agent for agent in agents if not agent.open_tasks]
        # Those with a reason of their own say more than those that the end of the run cut short.
        agents.sort(key=lambda agent: bool(agent.open_tasks))
        yield from _some([(agent.name, one_line(agent.title, _TITLE_WIDTH), agent.activity) for agent in agents])


def _caveat_texts(progress: Progress) -> list[str]:
    texts = [*(progress.ending.caveats if progress.ending else ())]
    texts += [text for text, lasting in progress.notes.items() if lasting]
    if progress.flaky:
        texts.append(f"These tests both passed and failed on the same files: {listed(sorted(progress.flaky), 3)}.")
    if lost := progress.spend.lost_calls:
        texts.append(f"The cost counts {counted(lost, 'model call')} that never returned, at the most it could be.")
    return list(dict.fromkeys(texts))


def _caveats(progress: Progress) -> Iterator[str]:
    if texts := _caveat_texts(progress):
        yield "Bear in mind:"
        yield from (f"  - {indented(text).lstrip()}" for text in texts[:_MOST_ROWS])
        yield from _more(len(texts) - _MOST_ROWS)


def _kept(progress: Progress) -> Iterator[str]:
    if progress.ending and progress.ending.kept:
        yield "Work that is not on the branch is kept under:"
        yield from _some(list(progress.ending.kept.items()))


def _next_steps(progress: Progress) -> Iterator[str]:
    if progress.ending and progress.ending.branch:
        yield f"Branch:  {progress.ending.branch} ({(progress.ending.commit or '')[:8]})"
    if progress.ending and progress.ending.take:
        yield f"Take it: {progress.ending.take}"
    if progress.resumable:
        raised = {"budget": " --budget NEW_TOTAL", "time": " --time NEW_TOTAL"}.get(progress.status, "")
        if progress.status == "budget" and _out_of_tokens(progress):
            raised = " --set limits.tokens=NEW_TOTAL"
        yield f"Resume:  shoal resume {progress.run}{raised}"
    yield f"Log:     shoal log {progress.run}"


def _out_of_tokens(progress: Progress) -> bool:
    """Whether more of the token limit is used than of the cost cap: either ends a run as `budget`."""
    limit = progress.session.config.get("limits", {}).get("tokens") if progress.session else None
    total = progress.spend.total
    if not limit:
        return False
    return not progress.budget or bool(total.tokens / limit > total.known_usd / progress.budget)


def _some(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Where the rows are too wide, each has its last cell on a line of its own."""
    shown = rows[:_MOST_ROWS]
    lines = list(columns(shown, "  "))
    if all(len(line) <= _WIDTH for line in lines):
        yield from lines
    else:
        for line, row in zip(columns([row[:-1] for row in shown], "  "), shown, strict=True):
            yield line
            yield f"    {one_line(row[-1], 200)}"
    yield from _more(len(rows) - _MOST_ROWS)


def _more(hidden: int) -> Iterator[str]:
    if hidden > 0:
        yield f"  and {hidden:,} more; shoal status --json lists all"
