"""The folder `env` of a task, which is on the tests' import path, and the command that runs them."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.text import excerpt
from shoal.lab.commit0.layout import LibraryLayout
from shoal.sandbox.mounts.hidden_libraries import library_copies
from shoal.sandbox.mounts.paths import remove_tree

ENVIRONMENT = "env"
PYTHON = "python3"
_PLUGIN = "shoal_xfail"
# A JUnit report calls an expected failure skipped. The mark must be the test's own, since the code under test
# could otherwise pass everything by calling pytest.xfail().
_XFAIL_PASSES = '''\
"""Reports a test that is marked as expected to fail, and does fail, as passed."""

import pytest


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.when == "call" and report.skipped and hasattr(report, "wasxfail"):
        by_unittest = getattr(getattr(item, "obj", None), "__unittest_expecting_failure__", False)
        if by_unittest or item.get_closest_marker("xfail"):
            report.outcome, report.longrepr = "passed", None
            del report.wasxfail
'''


def make_environment(
    folder: Path, layout: LibraryLayout, requirements: Sequence[str], environ: Mapping[str, str]
) -> None:
    folder.mkdir()
    if requirements:
        _install(folder, requirements, environ)
    name = re.sub(r"[-_.]+", "_", layout.name).lower()
    # A requirement may itself depend on the library.
    own = [path for path in folder.glob("*.dist-info") if path.name.lower().startswith(f"{name}-")]
    for path in [*own, *library_copies(layout.names, [folder])]:
        if path.is_dir():
            remove_tree(path)
        else:
            path.unlink()
    # Many libraries ask importlib.metadata for their own version.
    record = folder / f"{name}-{layout.version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {layout.name}\nVersion: {layout.version}\n")
    (folder / f"{_PLUGIN}.py").write_text(_XFAIL_PASSES)


def check_command(folder: Path, layout: LibraryLayout) -> str:
    """The command that runs the tests. It loads only the task's own plug-ins, and none of the machine's."""
    entries = (entry for each in distributions(path=[str(folder)]) for entry in each.entry_points)
    plugins = [_PLUGIN, *sorted(entry.name for entry in entries if entry.group == "pytest11")]
    imports = ['"$PWD"' + ("" if path == "." else shlex.quote(f"/{path}")) for path in layout.import_paths]
    path = ":".join([*imports, f"{{task}}/{ENVIRONMENT}"]) + "${PYTHONPATH:+:$PYTHONPATH}"
    places = [f"./{place}" if str(place).startswith(("-", "@")) else str(place) for place in layout.tests]
    arguments = ["-q", "--maxfail=0", *(word for plugin in plugins for word in ("-p", plugin)), *places]
    return f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH={path} {PYTHON} -m pytest {shlex.join(arguments)}"


def _install(folder: Path, requirements: Sequence[str], environ: Mapping[str, str]) -> None:
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input", "--no-compile"]
    try:
        done = subprocess.run(
            [*pip, "--target", str(folder), "--", *requirements], env=environ, capture_output=True, errors="replace"
        )
    except FileNotFoundError as error:
        raise UsageError(f"There is no {PYTHON} on PATH.") from error
    if done.returncode:
        raise UsageError(f"pip could not install what --with names:\n{excerpt(done.stderr.strip(), 1500)}")
