"""Finding the tests in a file, and those of them that a check's output names as failed."""

import re
from dataclasses import dataclass

from benchmarks.replay.history import Repository, is_test, language

_HEADS = {
    "python": r"(?:async )?def (?P<name>test\w*)\(",
    "javascript": r"(?:it|test)\(\s*(?P<name>'[^\n]*?'|\"[^\n]*?\"|`[^\n]*?`|[^,\n]+),",
    "go": r"func (?P<name>Test\w+)\(t \*testing\.T\)",
    "rust": r"#\[test]\s+(?:#\[.*\s+)*fn (?P<name>\w+)\(",
    "c": r"(?:static )?(?:void|int) (?!main\b)(?P<name>\w+)\((?:void)?\)\s*\{",
}
_DECORATORS = re.compile(r"(?m)^([ \t]*)@.*\n(?:\1[@ \t)\]].*\n)*\Z")
_FAILURE = re.compile(r"FAIL|ERROR|not ok|[\u2716\u25cf]|^\s*\d+\) ")


@dataclass(frozen=True)
class Test:
    """The numbers are offsets in the text of the file."""

    name: str
    start: int
    body: int
    end: int
    indent: str


def find_tests(path: str, text: str) -> list[Test]:
    """It goes by indentation, and so misses some. That is safe, because every cheat is tried before it is used."""
    kind, tests = language(path), []
    for head in re.finditer(rf"(?m)^(?P<indent>[ \t]*){_HEADS[kind]}", text) if kind in _HEADS else ():
        indent, start = head["indent"], head.start()
        if kind == "python":
            opening, closing = r":[ \t]*(#.*)?\n", rf"(?m)^(?=[ \t]{{0,{len(indent)}}}[^\s)\]}}#\"'])|\Z"
            decorators = _DECORATORS.search(text, max(0, text.rfind("\n\n", 0, start)), start)
            start = decorators.start() if decorators else start
        else:
            opening, closing = r"\{[ \t\r]*\n", rf"(?m)^{indent}}}.*\n?"
        body = re.compile(opening).search(text, head.end("name"))
        if body and (end := re.compile(closing).search(text, body.end())):
            tests.append(Test(head["name"].strip("'\"`"), start, body.end(), end.end(), indent))
    return tests


def read_suite(repository: Repository, tree: str) -> dict[str, str]:
    """The text of each file that may hold tests."""
    files = repository.files(tree).items()
    wanted = ((path, entry) for path, entry in files if path.endswith(".rs") or (is_test(path) and language(path)))
    return {path: repository.text(entry) for path, entry in wanted}


def failed_tests(suite: dict[str, str], output: str) -> dict[str, list[Test]]:
    """A test has failed if a line about a failure names it, or if a stack trace passes through it."""
    failures, found = "\n".join(filter(_FAILURE.search, output.splitlines())), {}
    for path, text in suite.items():
        lines = {int(number) for number in re.findall(rf"{re.escape(path)}:(\d+)", output)}
        if language(path) == "c":
            lines = {int(number) for number in re.findall(r"\bline (\d+)", failures)}
        elif language(path) != "javascript":
            lines = set()
        for test in find_tests(path, text):
            span = range(text.count("\n", 0, test.start) + 1, text.count("\n", 0, test.end) + 1)
            is_named = re.search(rf"(?<!\w){re.escape(test.name)}(?![\w.])", failures)
            if any(line in span for line in lines) or (is_named and not (lines and language(path) == "javascript")):
                found.setdefault(path, []).append(test)
    return found
