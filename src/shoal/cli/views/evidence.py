"""What a result proves and which tests it changed, as lines for the terminal."""

from collections.abc import Iterator, Sequence

from shoal.cli.views.wording import indented
from shoal.core.proof import ChangedTest
from shoal.core.text import counted, listed, one_line
from shoal.journal.folds.progress import Progress
from shoal.journal.reports.evidence import SuiteEdit, changed_tests_heading, changed_tests_of, proof_facts, suite_edits

_MOST_NAMES, _MOST_EDITS, _MOST_DIFF_LINES = 3, 3, 16
_NAME_WIDTH, _LINE_WIDTH, _REASON_WIDTH = 100, 160, 400
_QUOTE = "    | "


def proof_lines(progress: Progress) -> Iterator[str]:
    if facts := proof_facts(progress):
        yield "What the result proves:"
    for fact in facts:
        yield f"  {fact.text}"
        if fact.names:
            yield f"    {listed((one_line(name, _NAME_WIDTH) for name in fact.names), _MOST_NAMES)}"


def changed_tests_in_brief(progress: Progress) -> Iterator[str]:
    if not (tests := changed_tests_of(progress)):
        return
    edits = suite_edits(tests)
    yield f"{changed_tests_heading(len(tests))}:"
    for edit in edits[:_MOST_EDITS]:
        yield from _in_brief(edit)
    if rest := sum(len(edit.failures) for edit in edits[_MOST_EDITS:]):
        yield f"  and {counted(rest, 'more test')}; shoal diff {progress.run} shows all"


def _in_brief(edit: SuiteEdit) -> Iterator[str]:
    for test, failure in list(edit.failures.items())[:_MOST_NAMES]:
        yield f"  ! {one_line(test, _NAME_WIDTH)}: {one_line(failure, _LINE_WIDTH)}"
    if len(edit.failures) > _MOST_NAMES:
        yield f"    and {len(edit.failures) - _MOST_NAMES:,} more with the same diff and reason"
    yield f"    {one_line(edit.explanation, _REASON_WIDTH)}"
    yield from _files(edit, _MOST_NAMES)
    lines = _diff_lines(edit)
    for line in lines[:_MOST_DIFF_LINES]:
        yield _QUOTE + (line if len(line) <= _LINE_WIDTH else f"{line[: _LINE_WIDTH - 1]}…")
    if len(lines) > _MOST_DIFF_LINES:
        yield f"    and {counted(len(lines) - _MOST_DIFF_LINES, 'more line')}; shoal diff shows all"


def changed_tests_in_full(tests: Sequence[ChangedTest]) -> Iterator[str]:
    if tests:
        yield changed_tests_heading(len(tests))
    for number, edit in enumerate(suite_edits(tests)):
        if number:
            yield ""
        for test, failure in edit.failures.items():
            yield f"  ! {_hanging(test)}: {_hanging(failure)}"
        yield f"    {_hanging(edit.explanation)}"
        yield from _files(edit, len(edit.files))
        yield from (_QUOTE + line for line in _diff_lines(edit))


def _files(edit: SuiteEdit, most: int) -> Iterator[str]:
    if edit.files:
        yield f"    In {listed((one_line(path, _LINE_WIDTH) for path in edit.files), most)}"


def _diff_lines(edit: SuiteEdit) -> list[str]:
    return edit.diff.removesuffix("\n").split("\n") if edit.diff else []


def _hanging(text: str) -> str:
    """`text` with its later lines marked as quoted, so that none can pass for Shoal's own or for a line of the diff."""
    return indented(text.strip(), "      > ").removeprefix("      > ")
