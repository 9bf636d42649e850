"""Making a task's folder from a library's source."""

import asyncio
import re
import shutil
import tempfile
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from shoal.config.loading.settings import user_layer
from shoal.config.loading.tables import merged
from shoal.config.loading.validation import validate
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import counted, listed, one_line
from shoal.core.verdict import Verdict
from shoal.lab.commit0.copies import Cleared, clear_copies
from shoal.lab.commit0.environment import ENVIRONMENT, PYTHON, check_command, make_environment
from shoal.lab.commit0.judging import judge_task
from shoal.lab.commit0.layout import LibraryLayout, find_layout
from shoal.lab.commit0.source import Files, SourceFile, read_source, write_files
from shoal.lab.commit0.stubs import STUB, stub
from shoal.lab.task import TASK_FILE, read_task
from shoal.sandbox.mounts.hidden_libraries import LIBRARY
from shoal.teams import team_options

_TESTS = "tests.txt"
_USER_SETTINGS = ("read", "hide", "env", "limits")
_ADD_DEPENDENCIES = "Give each package that the tests need, such as pytest, with --with."


@dataclass(frozen=True)
class LibraryOptions:
    """The flags of `shoal tasks commit0`."""

    packages: Sequence[str] = ()
    tests: Sequence[str] = ()
    requirements: Sequence[str] = ()
    keep: Sequence[str] = ()


@dataclass(frozen=True)
class LibraryTask:
    """The summary of a task that was made."""

    library: str
    functions: int
    files: int
    tests: int
    passing_stubbed: int
    notes: list[str]


def make_task(source: Path, out: Path, options: LibraryOptions, environ: Mapping[str, str]) -> LibraryTask:
    """Write the task to `out`, which appears whole or not at all."""
    source, out = source.resolve(), out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} already exists.", "Name a new folder for this task, or remove that one.")
    if out.is_relative_to(source):
        raise UsageError(f"{out} is inside the source, which is hidden from agents.", "Name a folder outside it.")
    if not all(glob.strip("./ ") for glob in options.keep):
        raise UsageError("--keep needs a pattern, such as docs/*.rst.")
    files, links = read_source(source)
    layout = find_layout(files, options.packages, options.tests)
    stubs, bodies = _stub_library(files, layout)
    cleared = clear_copies(files | stubs, bodies, layout, options.keep)
    out.parent.mkdir(parents=True, exist_ok=True)
    # One level down, so that a study of the folder above never takes a half-made task for one.
    with tempfile.TemporaryDirectory(prefix=".making-", dir=out.parent) as scratch:
        draft = Path(scratch, "task")
        write_files(cleared.files, draft / "repo")
        make_environment(draft / ENVIRONMENT, layout, options.requirements, environ)
        hide = [*(LIBRARY + name for name in layout.names), _source_to_hide(source, environ)]
        text = _task_file(layout, stubs, hide, check_command(draft / ENVIRONMENT, layout))
        (draft / TASK_FILE).write_text(text, encoding="utf-8")
        originals = {path: files[path] for path in stubs}
        stubbed, first, second = asyncio.run(judge_task(_config(draft, environ), cleared.files, originals, environ))
        if not (tests := first.passing & second.passing):
            raise UsageError(f"No test passes on the original. {first.describe()}", _ADD_DEPENDENCIES)
        if tests <= stubbed.passing:
            raise UsageError(
                f"Every test that passes on the original passes without the bodies of {_shown(layout.packages)} too.",
                "Name the library with --package, and its tests with --tests.",
            )
        (draft / _TESTS).write_text("".join(f"{test}\n" for test in sorted(tests)), encoding="utf-8")
        (draft / TASK_FILE).write_text(f'{text}\n[reward]\nby = "tests"\ntests = "{_TESTS}"\n', encoding="utf-8")
        draft.rename(out)
    notes = list(_notes(cleared, links, first, second))
    return LibraryTask(layout.name, len(bodies), len(stubs), len(tests), len(tests & stubbed.passing), notes)


def _stub_library(files: Files, layout: LibraryLayout) -> tuple[Files, list[str]]:
    stubs, bodies = {}, []
    for path in filter(layout.is_library, files):
        try:
            stubbed = stub(files[path].data)
        except (SyntaxError, ValueError, RecursionError, tokenize.TokenError) as error:
            raise UsageError(
                f"{path} cannot be read by the Python that runs Shoal: {one_line(str(error), 200)}",
                "Use a newer Python, or remove the file from a copy of the source.",
            ) from error
        if stubbed.bodies:
            stubs[path] = SourceFile(stubbed.data, files[path].is_program)
            bodies += stubbed.bodies
    if not bodies:
        raise UsageError(f"There is no function body in {_shown(layout.packages)}.", "Name the library with --package.")
    return stubs, bodies


def _source_to_hide(source: Path, environ: Mapping[str, str]) -> str:
    """The path to hide. A source that holds the venv in use stays visible; its packages are still found by name."""
    python = Path(shutil.which(PYTHON, path=environ.get("PATH")) or "/")
    return str(source / ".git" if python.parent.resolve().is_relative_to(source) else source)


def _config(draft: Path, environ: Mapping[str, str]) -> Config:
    teams = team_options()
    own = {key: value for key, value in user_layer(environ, teams).items() if key in _USER_SETTINGS}
    return validate(Config, merged(own, read_task(draft, teams).settings), "")


def _task_file(layout: LibraryLayout, stubs: Files, hide: list[str], command: str) -> str:
    goal = (
        f"Implement the Python library {layout.name}, in {_shown(layout.packages)}. The bodies of its functions were "
        f"replaced by `{STUB}`. Write them from the signatures, docstrings, documentation and tests, so that the tests "
        "pass. Importing the library may fail until the functions that run on import are written. "
        "Do not change the tests."
    )
    # The judge would take a module of the library that is called tests.py for a test.
    protect = [_pattern(place) for place in layout.test_places]
    protect += [f"!{_pattern(path)}" for path in stubs if path.name == "tests.py" or "testdata" in path.parts]
    check = {"command": command, "protect": protect}
    return tomli_w.dumps({"goal": goal, "read": [ENVIRONMENT], "hide": hide, "check": check})


def _pattern(path: object) -> str:
    return "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", str(path))


def _shown(paths: Sequence[object]) -> str:
    return listed(map(str, paths))


def _notes(cleared: Cleared, links: list[str], first: Verdict, second: Verdict) -> Iterator[str]:
    for names, what in (
        (links, "Left out, as links or special files"),
        (cleared.removed, "Left out, since they hold or may hold the original"),
        (cleared.cut, "Quoted function bodies were cut from"),
        (cleared.still_quoting, "Kept, though agents can read a function's body there"),
    ):
        if names:
            yield f"{what}: {listed(names)}."
    for tests, why in (
        (first.failed - second.passing, "failing on the original"),
        (first.skipped, "skipped on the original"),
        (first.passing ^ second.passing, "passing only once in two runs"),
    ):
        if tests:
            yield f"Not counted, for {why}: {counted(len(tests), 'test')} ({listed(sorted(tests), 3)})."
    for module in sorted(first.unloaded)[:5]:
        yield f"Not counted: {module}, since {first.failing[module]}. {_ADD_DEPENDENCIES}"
    if not first.green:
        yield "The original does not pass the whole check, so a run may end as failed and still have a reward of 1."
