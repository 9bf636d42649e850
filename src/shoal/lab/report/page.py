"""The report: one HTML file, with no script and nothing from the network."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from shoal.core.text import printable
from shoal.lab.report import tables
from shoal.lab.report.plots import numbered, plots
from shoal.lab.statistics.analysis import StudyAnalysis


def page(analysis: StudyAnalysis) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template("page.html")
    more = (tables.behaviour(analysis), tables.crashes(analysis))
    return printable(
        template.render(
            title=analysis.outcome.title,
            conditions=tables.conditions(analysis),
            conclusions=list(tables.conclusions(analysis)),
            tables=tables.tables(analysis),
            key=list(numbered(analysis)),
            plots=list(plots(analysis)),
            more=[table for table in more if len(table.rows) > 1 and len(table.rows[0]) > 1],
        )
    )
