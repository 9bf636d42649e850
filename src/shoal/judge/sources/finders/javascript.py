"""The tests of Jest, Vitest, Mocha and Node. They are named `file::suite > test`, and a repeat ends in `[2]`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from shoal.judge.sources.declaration import Declared, any_end
from shoal.judge.sources.syntax import MOST_SCOPES, ParsedFile, field, parts, text

FUNCTIONS = ("arrow_function", "function_expression", "generator_function", "function_declaration", "method_definition")
_TESTS = {"it", "test", "specify", "fit", "xit", "xtest", "xspecify"}
_SUITES = {"describe", "context", "suite", "fdescribe", "xdescribe", "xcontext"}
_HOOKS = {"before", "after", "beforeEach", "afterEach", "beforeAll", "afterAll", "setup", "teardown", "jest", "vi"}
PLAIN_MODIFIERS = {"only", "skip", "concurrent", "sequential", "shuffle", "each", "for", "skipIf", "runIf"}
_MODIFIERS = PLAIN_MODIFIERS | {"todo", "fails", "failing", "expectFailure", "serial"}
_PLACEHOLDER = re.compile(r"%[a-zA-Z#$%]|\$[\w#][\w.]*")
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r"} | {f"\\{each}": each for each in "\\'\"`$/."}
_LONGEST_CHAIN = 8

Title = tuple[str | None, ...]
"""Pieces of text. None stands for one that is computed."""


@dataclass(frozen=True)
class DeclaringCall:
    """A call that declares a suite or a test."""

    node: Node
    chain: tuple[str, ...]
    """For `it.only.each(rows)(title, callback)`, these are `it`, `only` and `each`."""
    title: Title
    callback: Node | None
    options: str


def find(file: ParsedFile) -> Iterator[tuple[Declared, tuple[DeclaringCall, ...]]]:
    """Each test, with the calls that declare its suites and then itself."""
    tests, calls_helpers = _scan(file)
    path = any_end(file.path.split("/"), "/")
    for scopes in tests:
        calls = tuple(filter(None, scopes))
        test, pieces = calls[-1], _pieces(scopes)
        own = rf"{path}::{_pattern(pieces)}"
        subtests = "(?: > .*)?" if parameters(test.callback) and "node:test" in file.text else ""
        # A computed title could also fit a test that a helper from another file declares.
        is_sure = None not in pieces or not calls_helpers
        name = "".join("*" if piece is None else piece for piece in test.title)
        lines = file.line(test.node.start_byte), file.line(test.node.end_byte - 1)
        clue = max(filter(None, test.title), key=len, default="")
        repeat = r"(?:\[\d+\])?"
        yield Declared(name, *lines, own + subtests + repeat, own + repeat if is_sure else "", clue), calls


def parameters(function: Node | None) -> list[Node]:
    if not function:
        return []
    only = function.child_by_field_name("parameter")
    found = [only] if only else parts(function.child_by_field_name("parameters"))
    return [each.child_by_field_name("pattern") or each for each in found]


def _scan(file: ParsedFile) -> tuple[list[tuple[DeclaringCall | None, ...]], bool]:
    """Each test with the scopes around it, and whether code outside the tests calls something unknown.

    A scope of None is a function, which may be called from within any suite.
    """
    tests, calls_helpers = [], False
    waiting: list[tuple[Node, tuple[DeclaringCall | None, ...], bool]] = [(file.root, (), False)]
    while waiting:
        node, scopes, is_in_test = waiting.pop()
        children = node.named_children
        if len(scopes) > MOST_SCOPES:
            continue
        if node.type == "call_expression":
            chain = _chain(node)
            if call := _declaring(node, chain, scopes):
                scopes, children = (*scopes, call), parts(call.callback)
                if call.chain[0] not in _SUITES:
                    tests.append(scopes)
                    is_in_test = True
            elif chain[0] in _HOOKS:
                is_in_test = True
            elif chain[-1] == "forEach":
                arguments = parts(node.child_by_field_name("arguments"))
                calls_helpers |= not is_in_test and not any(each.type in FUNCTIONS for each in arguments)
                children = [inner for each in arguments for inner in (parts(each) if each.type in FUNCTIONS else [])]
        elif node.type in FUNCTIONS and scopes[-1:] != (None,):
            scopes = (*scopes, None)
        if node.type in ("expression_statement", "arrow_function") and not is_in_test:
            calls_helpers |= any(map(_is_unknown_call, children))
        waiting += [(child, scopes, is_in_test) for child in reversed(children)]
    return tests, calls_helpers


def _is_unknown_call(node: Node) -> bool:
    node = next(iter(parts(node)), node) if node.type == "await_expression" else node
    if node.type != "call_expression":
        return False
    chain = _chain(node)
    is_declaring = chain[0] in _TESTS | _SUITES and (_MODIFIERS | _SUITES).issuperset(chain[1:])
    return not is_declaring and chain[0] not in _HOOKS and chain[-1] != "forEach"


def _chain(call: Node) -> tuple[str, ...]:
    """The names in what is called. The first is empty unless it starts with a plain name."""
    names: list[str] = []
    node = call.child_by_field_name("function")
    for _ in range(_LONGEST_CHAIN):
        if node and node.type == "member_expression":
            names.insert(0, field(node, "property"))
            node = node.child_by_field_name("object")
        elif node and node.type == "call_expression":
            node = node.child_by_field_name("function")
    return (text(node) if node and node.type == "identifier" else "", *names)


def _declaring(node: Node, chain: tuple[str, ...], scopes: tuple[DeclaringCall | None, ...]) -> DeclaringCall | None:
    outer = scopes[-1] if scopes else None
    is_subtest = chain[1:] == ("test",) and outer and chain[0] in map(text, parameters(outer.callback)[:1])
    if is_subtest or (chain[0] == "test" and chain[1:2] in (("describe",), ("suite",), ("it",))):
        chain = chain[1:]
    if chain[0] not in _TESTS | _SUITES or not _MODIFIERS.issuperset(chain[1:]):
        return None
    if not (arguments := parts(node.child_by_field_name("arguments"))):
        return None
    callback = next((each for each in arguments if each.type in FUNCTIONS), None)
    if len(arguments) == 1 and not callback and arguments[0].type != "string":
        return None
    title = _title(arguments[0])
    if "each" in chain or "for" in chain:
        title = tuple(each for piece in title for each in _without_placeholders(piece))
    return DeclaringCall(
        node, chain, title, callback, " ".join(text(each) for each in arguments[1:] if each != callback)
    )


def _title(node: Node) -> Title:
    pieces: list[str | None] = []
    waiting = [node]
    while waiting:
        each = waiting.pop()
        if each.type in ("string", "template_string"):
            waiting += reversed(each.named_children)
        elif each.type == "binary_expression" and field(each, "operator") == "+":
            waiting += reversed(parts(each))
        elif each.type == "escape_sequence":
            pieces.append(_ESCAPES.get(text(each)))
        else:
            pieces.append(text(each) if each.type == "string_fragment" else None)
    return tuple(pieces)


def _without_placeholders(piece: str | None) -> list[str | None]:
    return [None] if piece is None else [each for part in _PLACEHOLDER.split(piece) for each in (None, part)][1:]


def _pieces(scopes: tuple[DeclaringCall | None, ...]) -> list[str | None]:
    """Patterns for the parts of a whole name. Mocha puts only a space between suites."""
    pieces: list[str | None] = []
    for index, scope in enumerate(scopes):
        is_last = index == len(scopes) - 1
        if not scope:
            pieces.append(None)
        elif scope.title or is_last:
            pieces += [piece and re.escape(piece) for piece in scope.title]
            pieces.append("" if is_last else " > " if index == len(scopes) - 2 else "(?: > | )")
    return pieces


def _pattern(pieces: list[str | None]) -> str:
    """The pieces as one pattern. Computed parts but the last take little and never give it back, which is fast."""
    runs = [""]
    for piece in pieces:
        if piece is None:
            runs.append("")
        else:
            runs[-1] += piece
    return runs[0] + "".join(f"(?>.*?{run})" for run in runs[1:-1]) + (f".*{runs[-1]}" if runs[1:] else "")
