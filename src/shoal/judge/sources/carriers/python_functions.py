"""Gives a Python file the test functions and classes of another version."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from shoal.judge.sources.finders.python import Definition, definitions
from shoal.judge.sources.syntax import ParsedFile, Splice, field, insert, parts, replace, text, walk, words

_SET_UP = re.compile(r"(?:setUp|tearDown)Module|(?:setup|teardown)_(?:module|function)|load_tests|pytest_\w+")
_RUNNERS = {"import", "from", "as", "pytest", "unittest", "TestCase"}


def edits(code: ParsedFile, tests: ParsedFile) -> Iterator[Splice]:
    own, wanted = _test_code(code), _test_code(tests)
    if wanted and _is_only_tests(tests, wanted):
        yield Splice(0, len(code.source), tests.text)
        return
    if [text(node) for node in own] == [text(node) for node in wanted]:
        return
    yield from (replace(node, "") for node in own)
    carried = [*_lacking_imports(code, tests, own, wanted), *wanted]
    # They go last, because a decorator or a base class may need any part of the product.
    yield insert(after_definitions(code), code.newline.join(["", *map(text, carried), ""]))


def after_definitions(file: ParsedFile) -> int:
    """The last place at which a definition is made before the file runs as a script."""
    conditions = (node for node in parts(file.root) if node.type == "if_statement")
    guards = (node.start_byte for node in conditions if "__name__" in field(node, "condition"))
    return max(guards, default=len(file.source))


def _test_code(file: ParsedFile) -> list[Node]:
    """The statements at the top of the file that serve only its tests."""
    top = parts(file.root)
    found = {node.id for node in top if node.type == "expression_statement" and text(node).startswith("pytestmark")}
    classes: set[str] = set()
    everything = definitions(file)[1:]
    with_tests = {each.classes[0].name for each in everything if each.classes and each.is_test}
    for each in (each for each in everything if not each.classes):
        is_named_so = each.name in with_tests and "Test" in each.name + each.bases
        if is_named_so or "TestCase" in each.bases or not classes.isdisjoint(words(each.bases)):
            classes.add(each.name)
        if each.name in classes or each.is_test or each.is_fixture or _SET_UP.fullmatch(each.name):
            found.add(each.whole.id)
    return [node for node in top if node.id in found]


def _is_only_tests(file: ParsedFile, test_code: list[Node]) -> bool:
    known = {node.id for node in test_code}
    others = [each for each in definitions(file)[1:] if not each.classes and each.whole.id not in known]
    if not all(map(_is_helper, others)):
        return False
    # Constants are the tests' data if the tests have something imported to try them on.
    imported = words(" ".join(map(text, _imports(file)))) - _RUNNERS
    has_constants = any(
        inner.type == "assignment" for node in parts(file.root) if node.id not in known for inner in parts(node)
    )
    return not has_constants or not imported.isdisjoint(words(" ".join(map(text, test_code))))


def _is_helper(definition: Definition) -> bool:
    """Whether it is a function that only asserts."""
    nodes = list(walk(definition.node))
    gives_result = any(node.type in ("return_statement", "yield") and parts(node) for node in nodes)
    asserts = any(node.type == "assert_statement" for node in nodes)
    return definition.node.type == "function_definition" and asserts and not gives_result


def _imports(file: ParsedFile) -> list[Node]:
    return [node for node in parts(file.root) if node.type.startswith("import")]


def _lacking_imports(code: ParsedFile, tests: ParsedFile, own: list[Node], wanted: list[Node]) -> Iterator[Node]:
    removed = {node.id for node in own}
    known = words(" ".join(text(node) for node in parts(code.root) if node.id not in removed))
    lacking = words(" ".join(map(text, wanted))) - known - {"import", "from", "as"}
    return (node for node in _imports(tests) if not lacking.isdisjoint(words(text(node))))
