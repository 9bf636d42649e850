"""A study's results as CSV and JSON."""

import csv
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shoal.core.text import printable
from shoal.lab.report.tables import conclusions, verdict
from shoal.lab.statistics.analysis import StudyAnalysis, Summary

_STARTS_A_FORMULA = tuple("=+-@")


def as_object(analysis: StudyAnalysis) -> dict[str, Any]:
    outcome = analysis.outcome
    return {
        "title": outcome.title,
        "baseline": outcome.baseline,
        "matched": outcome.matched,
        "budget_usd": outcome.cap,
        "spent_usd": outcome.spent,
        "cost_unit": analysis.unit,
        "conclusions": list(conclusions(analysis)),
        "arms": [
            _arm(each) | {"settings": asdict(each.arm), "behaviour": each.behaviour} for each in analysis.summaries
        ],
        "runs": [asdict(each) | {"curve": [point._asdict() for point in each.curve]} for each in outcome.results],
    }


def write_data(analysis: StudyAnalysis, folder: Path) -> None:
    (folder / "results.json").write_text(json.dumps(as_object(analysis), indent=2, default=str) + "\n")
    _write_csv(folder / "arms.csv", [_arm(each) | each.behaviour for each in analysis.summaries])
    plain = ("arm", "task", "repeat", "status", "reward", "usd", "tokens", "seconds", "reason", "folder")
    runs = [{key: getattr(each, key) for key in plain} | each.behaviour for each in analysis.outcome.results]
    _write_csv(folder / "runs.csv", runs)


def _arm(summary: Summary) -> dict[str, Any]:
    difference, share, worth = summary.difference, summary.share, summary.worth
    own = ("runs", "crashed", "tasks", "reward", "deviation", "usd", "tokens", "seconds")
    return {
        "arm": summary.arm.name,
        "team": summary.arm.team,
        "size": summary.arm.size,
        **{key: getattr(summary, key) for key in own},
        "difference": difference and difference.mean,
        "difference_low": difference and difference.low,
        "difference_high": difference and difference.high,
        "verdict": difference and verdict(difference),
        "gain_for_extra": summary.gain_for_extra,
        "share_of": share and share.other,
        "share_of_gain": share and share.gain,
        "share_of_extra_cost": share and share.extra_cost,
        "saving": share and share.saving,
        "best_at_n": worth and worth.best,
        "worth_agents": worth and worth.agents,
        "worth_is_more": worth and worth.is_more,
    }


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in [header, *(map(row.get, header) for row in rows)]:
            csv.writer(file).writerow(_as_text(value) if isinstance(value, str) else value for value in row)


def _as_text(text: str) -> str:
    return "'" * text.lstrip().startswith(_STARTS_A_FORMULA) + printable(text)
