"""A plug-in by which CI runs each test that was skipped for want of a program, once it has installed that program."""

import os
import re

import pytest

_LIST = os.environ.get("PYTEST_SKIPPED")
_PROMISED = set(os.environ.get("PYTEST_PROGRAMS", "").split())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A test fails if the reason for skipping it, up to the colon before a remedy, names one of $PYTEST_PROGRAMS."""
    report = yield
    if report.skipped and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if _PROMISED & set(re.findall(r"[\w-]+", reason.partition(":")[0].lower())):
            report.outcome, report.longrepr = "failed", f"$PYTEST_PROGRAMS allows no skip here: {reason}"
    return report


def pytest_terminal_summary(terminalreporter):
    """Lists the skipped tests in the file $PYTEST_SKIPPED, for `pytest @FILE`."""
    if _LIST and not hasattr(terminalreporter.config, "workerinput"):
        with open(_LIST, "w") as file:
            file.writelines(sorted({f"{report.nodeid}\n" for report in terminalreporter.stats.get("skipped", ())}))
