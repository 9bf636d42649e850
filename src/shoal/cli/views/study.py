"""A study's results: on the terminal, and as files."""

import textwrap
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from shoal.cli.views.terminal import show_result
from shoal.cli.views.wording import columns
from shoal.core.errors import UsageError
from shoal.core.text import encode, one_line
from shoal.lab.result import Outcome

if TYPE_CHECKING:
    from shoal.lab.statistics.analysis import StudyAnalysis

_MOST_TROUBLES = 10


def require_extra() -> None:
    if missing := [package for package in ("scipy", "matplotlib") if not find_spec(package)]:
        raise UsageError(f"A study's report needs {' and '.join(missing)}.", "Install Shoal with its `lab` extra.")


def present(outcome: Outcome, out: Path, as_json: bool) -> None:
    # These take seconds to import, and a dry run has no use for them.
    from shoal.lab.report.files import as_object, write_data
    from shoal.lab.report.page import page
    from shoal.lab.statistics.analysis import analyse

    analysis = analyse(outcome)
    write_data(analysis, out)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
        (out / "report.html").write_bytes(encode(page(analysis)))
    lines = [*_lines(analysis), "", f"Report: {out / 'report.html'}, beside runs.csv, arms.csv and results.json"]
    show_result(lines, as_object(analysis) | {"report": str(out / "report.html")}, as_json, keep_lines=True)


def _lines(analysis: "StudyAnalysis") -> Iterator[str]:
    from shoal.lab.report import tables

    yield from (one_line(analysis.outcome.title), tables.conditions(analysis))
    troubles = tables.crashes(analysis)
    for title, rows in (*tables.tables(analysis), (troubles.title, troubles.rows[: _MOST_TROUBLES + 1])):
        if len(rows) > 1:
            yield from ("", title, *columns(rows, "  "))
    yield ""
    for sentence in tables.conclusions(analysis):
        yield from textwrap.wrap(sentence, 100)
