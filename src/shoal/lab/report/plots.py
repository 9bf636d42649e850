"""The report's plots, as SVG for a page. Arms are told by number, so that the labels fit however many there are."""

import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter

from shoal.core.text import one_line
from shoal.lab.statistics.analysis import StudyAnalysis, Summary, cost
from shoal.lab.statistics.estimates import pareto_front
from shoal.lab.statistics.series import score_against_spend, size_series

_COLOURS = ("#2f7ed8", "#e07b39", "#2a9d78", "#c4508f", "#8a6fd1", "#b39200", "#d1495b", "#4a9fb0")
_TEXT_COLOUR = "#777777"
"""A placeholder for the page's own colour for text."""
_NAME_WIDTH, _SHORT_NAME = 80, 24
_TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


class Plot(NamedTuple):
    """One plot, with the text that the page shows around it."""

    title: str
    caption: str
    svg: str
    is_wide: bool = False


def plots(analysis: StudyAnalysis) -> Iterator[Plot]:
    if not analysis.summaries:
        return
    front = "The line is the Pareto front: no arm does better for less."
    what = "cost" if analysis.unit == "usd" else "tokens"
    yield _plot(f"Reward against {what}", front, lambda axes: _scatter(axes, analysis, by_time=False))
    yield _plot("Reward against time", front, lambda axes: _scatter(axes, analysis, by_time=True))
    if any(each.difference for each in analysis.summaries):
        caption = "Means over tasks, with 95% intervals. A filled mark is a difference that the data show."
        plot = _plot(f"Difference from {analysis.outcome.baseline}", caption, lambda axes: _intervals(axes, analysis))
        yield plot._replace(is_wide=any(len(each.arm.name) > _SHORT_NAME for each in analysis.summaries))
    caption = "The mean reward that runs had reached when they had spent this much. An ended run keeps its last."
    yield _plot("Score against spend", caption, lambda axes: _curves(axes, analysis))
    if len({each.arm.size for each in analysis.summaries}) > 1:
        caption = "Arms of one sweep are joined where they differ only in size."
        yield _plot("Scaling with team size", caption, lambda axes: _scaling(axes, analysis))


def _plot(title: str, caption: str, draw: Callable[[Axes], None]) -> Plot:
    with matplotlib.rc_context(
        {
            "svg.fonttype": "none",
            "svg.hashsalt": title,
            "text.parse_math": False,
            "font.size": 10,
            "text.color": _TEXT_COLOUR,
            "axes.labelcolor": _TEXT_COLOUR,
            "axes.edgecolor": _TEXT_COLOUR,
            "xtick.color": _TEXT_COLOUR,
            "ytick.color": _TEXT_COLOUR,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    ):
        figure, text = Figure(figsize=(6.4, 4)), io.StringIO()
        axes = figure.subplots()
        axes.grid(color=_TEXT_COLOUR, alpha=0.15)
        draw(axes)
        nothing = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, bbox_inches="tight", metadata=nothing)
    svg = text.getvalue()
    return Plot(title, caption, svg[svg.index("<svg") :].replace(_TEXT_COLOUR, "currentColor"))


def numbered(analysis: StudyAnalysis) -> Iterator[tuple[Summary, int, str]]:
    """Each arm, with the number and the colour that it has in every plot and in the page's key."""
    for index, each in enumerate(analysis.summaries):
        yield each, index + 1, _COLOURS[index % len(_COLOURS)]


def _numbered_disc(axes: Axes, x: float, y: float, number: int, colour: str) -> None:
    layer = 3 + number / 1000  # A number lies on its own disc, and under the next.
    axes.plot(x, y, "o", color=colour, markersize=14, alpha=0.9, zorder=layer, clip_on=False)
    axes.text(x, y, str(number), color="white", ha="center", va="center_baseline", size=8, zorder=layer + 0.0005)


def _mark(axes: Axes, analysis: StudyAnalysis, place: Callable[[Summary], float]) -> None:
    for each, number, colour in numbered(analysis):
        _numbered_disc(axes, place(each), each.reward, number, colour)
    axes.set_ylabel("Mean reward")
    axes.margins(0.06, 0.08)


def _spend_axis(axes: Axes, analysis: StudyAnalysis, prefix: str) -> None:
    in_dollars = analysis.unit == "usd"
    axes.set_xlabel(f"{prefix}{'dollars' if in_dollars else 'tokens'} for one run".capitalize())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"${x:,g}") if in_dollars else EngFormatter(sep=""))
    axes.set_xlim(left=0)


def _scatter(axes: Axes, analysis: StudyAnalysis, by_time: bool) -> None:
    longest = max(each.seconds for each in analysis.summaries)
    unit, seconds = next((each for each in _TIME_UNITS if longest >= 3 * each[1]), _TIME_UNITS[-1])

    def place(each: Summary) -> float:
        return each.seconds / seconds if by_time else cost(analysis.unit, each)

    front = pareto_front([(place(each), each.reward) for each in analysis.summaries])
    furthest = max(map(place, analysis.summaries))
    xs, ys = zip(*front, (furthest * 1.05, front[-1][1]), strict=True)
    axes.step(xs, ys, where="post", color=_TEXT_COLOUR, alpha=0.5, linestyle="--")
    _mark(axes, analysis, place)
    if by_time:
        axes.set_xlabel(f"Mean wall time for one run, in {unit}")
        axes.set_xlim(left=0)
    else:
        _spend_axis(axes, analysis, "mean ")


def _intervals(axes: Axes, analysis: StudyAnalysis) -> None:
    rows = [
        (found, f"{one_line(each.arm.name, _NAME_WIDTH)} ({number})", colour)
        for each, number, colour in numbered(analysis)
        if (found := each.difference)
    ]
    for row, (found, _, colour) in enumerate(rows):
        if found.low is not None and found.high is not None:
            axes.plot([found.low, found.high], [row, row], color=colour, linewidth=2)
        axes.plot(found.mean, row, "o", color=colour, markersize=8, fillstyle="full" if found.is_clear else "none")
    axes.axvline(0, color=_TEXT_COLOUR, linewidth=1)
    axes.set_yticks(range(len(rows)), [label for _, label, _ in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel("Difference in reward")
    axes.figure.set_figheight(max(2.0, 0.25 * len(rows) + 1))  # type: ignore[union-attr]


def _curves(axes: Axes, analysis: StudyAnalysis) -> None:
    curves = score_against_spend(analysis)
    for each, number, colour in numbered(analysis):
        xs, ys = zip(*curves[each.arm.name], strict=True)
        axes.plot(xs, ys, color=colour, linewidth=1.2, drawstyle="steps-post")
        _numbered_disc(axes, xs[-1], ys[-1], number, colour)
    axes.set_ylabel("Mean reward")
    _spend_axis(axes, analysis, "")


def _scaling(axes: Axes, analysis: StudyAnalysis) -> None:
    for line in size_series(analysis):
        axes.plot([each.arm.size for each in line], [each.reward for each in line], color=_TEXT_COLOUR, alpha=0.5)
    axes.set_xscale("log", base=2)
    _mark(axes, analysis, lambda each: each.arm.size)
    sizes = sorted({each.arm.size for each in analysis.summaries})
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.set_xlabel("Agents at once")
