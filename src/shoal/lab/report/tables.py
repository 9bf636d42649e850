"""The tables and sentences that the terminal and the page both show."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from shoal.core.durations import duration
from shoal.core.text import counted, listed, one_line
from shoal.lab.result import REFUSED
from shoal.lab.statistics.analysis import CRASHED, StudyAnalysis, Summary, is_count
from shoal.lab.statistics.estimates import Difference

_FEWEST_TASKS = 6
"""The fewest tasks for a verdict: with fewer, no flipping of signs can be as rare as one in twenty."""
_MANY_COMPARISONS = 5
NONE = "-"


class ReportTable(NamedTuple):
    """A titled table, whose first row is the header."""

    title: str
    rows: list[tuple[str, ...]]


def tables(analysis: StudyAnalysis) -> list[ReportTable]:
    made = (_arms(analysis), _differences(analysis), _shares(analysis), _worth(analysis))
    return [table for table in made if len(table.rows) > 1]


def _arms(analysis: StudyAnalysis) -> ReportTable:
    rows: list[tuple[str, ...]] = [("Arm", "Runs", "Crashed", "Reward", "Deviation", "Cost", "Tokens", "Time")]
    for each in analysis.summaries:
        cost = "unknown" if each.usd is None else _dollars(each.usd)
        figures = f"{each.reward:.3f}", _number(each.deviation, ".3f"), cost, f"{each.tokens:,.0f}"
        rows.append((each.arm.name, str(each.runs), str(each.crashed), *figures, duration(each.seconds)))
    return ReportTable("Means for one run", rows)


def _differences(analysis: StudyAnalysis) -> ReportTable:
    extra = "Gain per extra " + ("$100" if analysis.unit == "usd" else "million tokens")
    rows: list[tuple[str, ...]] = [("Arm", "Tasks", "Difference", "95% interval", "Verdict", extra)]
    for each in analysis.summaries:
        if found := each.difference:
            interval = NONE if found.low is None else f"{found.low:+.3f} to {found.high:+.3f}"
            gain = _number(each.gain_for_extra, "+.3f")
            rows.append((each.arm.name, str(found.tasks), f"{found.mean:+.3f}", interval, verdict(found), gain))
    return ReportTable(f"Reward against {analysis.outcome.baseline}, task by task", rows)


def _shares(analysis: StudyAnalysis) -> ReportTable:
    rows: list[tuple[str, ...]] = [("Arm", "Share of its gain", "Share of its extra cost", "Saving")]
    other = ""
    for each in analysis.summaries:
        if share := each.share:
            other = share.other
            rows.append((each.arm.name, *(_number(x, ".1%") for x in (share.gain, share.extra_cost, share.saving))))
    return ReportTable(f"Against {other}, which has the highest mean reward", rows)


def _worth(analysis: StudyAnalysis) -> ReportTable:
    rows: list[tuple[str, ...]] = [("Arm", "n", "Team@n", "Best@n", "Of", "Independent runs to match it")]
    for each in analysis.summaries:
        if worth := each.worth:
            best = "too few repeats" if worth.best is None else f"{worth.best:.3f}"
            agents = f"{'more than ' * worth.is_more}{worth.agents}"
            rows.append((each.arm.name, str(worth.size), f"{worth.team:.3f}", best, worth.single, agents))
    return ReportTable("Teams against the best of independent agents", rows)


def behaviour(analysis: StudyAnalysis) -> ReportTable:
    names = sorted({name for each in analysis.summaries for name, value in each.behaviour.items() if value})
    rows = [(each.arm.name, *(_behaviour_cell(each, name) for name in names)) for each in analysis.summaries]
    return ReportTable("How the teams behaved, as means for one run", [("Arm", *names), *rows])


def crashes(analysis: StudyAnalysis) -> ReportTable:
    results = (result for result in analysis.outcome.results if result.status in CRASHED)
    rows = [(each.arm, each.task, str(each.repeat), each.status, one_line(each.reason, 300)) for each in results]
    return ReportTable("Runs that crashed or could not start", [("Arm", "Task", "Run", "Status", "Reason"), *rows])


def verdict(difference: Difference) -> str:
    return "cannot tell" if not difference.is_clear else "better" if difference.mean > 0 else "worse"


def conclusions(analysis: StudyAnalysis) -> Iterator[str]:
    outcome = analysis.outcome
    compared = {each.arm.name: each.difference for each in analysis.summaries if each.difference}
    for word, sentence in (
        ("better", "Better than {}: {}."),
        ("worse", "Worse than {}: {}."),
        ("cannot tell", "The data cannot tell these apart from {}: {}. That does not show that they are equal."),
    ):
        if names := [name for name, difference in compared.items() if verdict(difference) == word]:
            yield sentence.format(outcome.baseline, listed(names, 12))
    with_results = {each.arm.name for each in analysis.summaries}
    if with_results and outcome.baseline not in with_results:
        yield f"Nothing is compared, because no run of the baseline, {outcome.baseline}, has ended."
    if lacking := [arm.name for arm in outcome.arms if with_results and arm.name not in with_results]:
        yield f"Not shown, for want of a run that has ended: {listed(lacking, 12)}."
    if any(difference.tasks < _FEWEST_TASKS for difference in compared.values()):
        yield f"With fewer than {_FEWEST_TASKS} tasks in common, no difference can be told from chance."
    if len(compared) >= _MANY_COMPARISONS:
        yield f"These are {len(compared)} comparisons. Of arms that are equal, one in twenty may seem to differ."
    ended = {(result.arm, result.task) for result in outcome.results if result.reward is not None}
    if len(ended) < len(with_results) * len({task for _, task in ended}):
        yield "The arms have not all run the same tasks, so compare the differences and not the means."
    if crashed := sum(each.crashed for each in analysis.summaries):
        yield f"Crashed or could not start, and counted with what they delivered: {counted(crashed, 'run')}."
    if refused := list(dict.fromkeys(result.arm for result in outcome.results if result.status == REFUSED)):
        yield f"A run that could not start used nothing, which lowers the mean cost and time of {listed(refused, 12)}."
    if open_runs := sum(result.reward is None for result in outcome.results):
        yield f"Left out, because they have not ended: {counted(open_runs, 'run')} of {len(outcome.results):,}."
    if analysis.unit == "tokens" and any(each.tokens for each in analysis.summaries):
        yield "Tokens stand in for cost, since the models are free or some cost is unknown."


def conditions(analysis: StudyAnalysis) -> str:
    outcome = analysis.outcome
    shown: dict[str, Callable[[float], str]] = {"budget": _dollars, "tokens": "{:,.0f} tokens".format, "time": duration}
    each = " and ".join(shown[key](value) for key, value in outcome.matched.items())
    tasks = counted(len({result.task for result in outcome.results}), "task")
    limit = f", each limited to {each}" if each else ", not matched on cost"
    runs = counted(len(outcome.results), "run")
    is_partial = any(result.usd is None and result.tokens for result in outcome.results)
    spent = _dollars(outcome.spent) + ", and more at an unknown price" * is_partial
    return f"{counted(len(outcome.arms), 'arm')} on {tasks}: {runs}{limit}. Spent: {spent}."


def _behaviour_cell(summary: Summary, name: str) -> str:
    value = summary.behaviour.get(name, 0.0 if is_count(name) and summary.behaviour else None)
    return _number(value, ",.1f" if is_count(name) else ".0%" if name.startswith("share") else ",.0f")


def _dollars(amount: float) -> str:
    return f"${amount:,.{4 if 0 < amount < 1 else 2}f}"


def _number(value: float | None, form: str) -> str:
    return NONE if value is None else format(value, form)
