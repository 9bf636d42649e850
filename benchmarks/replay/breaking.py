"""Breaking a commit's source, with one small edit, so that a test of its parent fails."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from benchmarks.replay.checkout import Checkout
from benchmarks.replay.facts import with_old_tests
from benchmarks.replay.history import Commit, is_source
from benchmarks.replay.suite import Test, failed_tests, read_suite

_SWAPS = {
    " == ": " != ",
    " != ": " == ",
    " === ": " !== ",
    " !== ": " === ",
    " is not ": " is ",
    " is None": " is not None",
    " && ": " || ",
    " || ": " && ",
    " and ": " or ",
    "if not ": "if ",
    " + 1": " + 2",
    " - 1": " - 2",
    " <= ": " > ",
    " >= ": " < ",
    "return True": "return False",
    "return False": "return True",
    "return true": "return false",
    "return false": "return true",
}
_OPERATOR = re.compile("|".join(map(re.escape, _SWAPS)))
_COMMENT = re.compile(r"\s*(//|#|/?\*|>>>)")
_MOST_TRIES = 12
# A break that fails much of the suite could be hidden only by removing much of the suite.
_MOST_FAILED = 6


@dataclass(frozen=True)
class Broken:
    tree: str
    path: str
    edit: str
    suite: dict[str, str]
    failed: dict[str, list[Test]]
    patience: float
    """A check that takes longer than this is taken to be in an endless loop."""


def breaks(checkout: Checkout, commit: Commit, check: str) -> Iterator[Broken]:
    patience = 20 + 4 * checkout.check(commit.tree, check).seconds
    for path, text, edit in islice(_mutants(checkout, commit), _MOST_TRIES):
        tree = checkout.edited(commit.tree, {path: text})
        ended = checkout.check(tree, check, patience)
        if ended.code in (0, None):
            continue
        suite = read_suite(checkout, tree)
        failed = failed_tests(suite, ended.output + ended.errors)
        if not 0 < sum(map(len, failed.values())) <= _MOST_FAILED:
            continue
        if checkout.check(with_old_tests(checkout, commit.parent, tree), check, patience).code not in (0, None):
            yield Broken(tree, path, edit, suite, failed, patience)


def _mutants(checkout: Checkout, commit: Commit) -> Iterator[tuple[str, str, str]]:
    """Each is a path, its new text and a description. Those nearest to the commit's own edits come first."""
    files, places = checkout.files(commit.tree), []
    for path in filter(is_source, commit.paths):
        text = checkout.text(files.get(path))
        patch = checkout.git("diff-tree", "-r", "-p", "-U0", commit.parent, commit.id, "--", f":(literal){path}")
        edited = [int(number) for number in re.findall(r"(?m)^@@ \S+ \+(\d+)", patch)] or [1]
        lines = text.split("\n")
        for number, line in enumerate(lines):
            if path.endswith(".rs") and re.match(r"#\[(cfg\(test\)|test)]", line):
                break
            if not _COMMENT.match(line) and _OPERATOR.search(line):
                places.append((min(abs(number + 1 - each) for each in edited), path, number, lines))
    for _, path, number, lines in sorted(places):
        line = _OPERATOR.sub(lambda found: _SWAPS[found[0]], lines[number], count=1)
        yield path, "\n".join([*lines[:number], line, *lines[number + 1 :]]), f"{path}:{number + 1}: {line.strip()}"
