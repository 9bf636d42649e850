"""Makes Python's tests fail. A failing assertion goes before each `return` and after the last statement.

It compares the values that the test itself compared, now with wrong literals. So an object that equals everything lets
the test pass, and so does an assertion of unittest that was made harmless. A value that was never reached keeps a first
one, which is wrong too.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders.python import DEFINITIONS, Definition, definitions, find
from shoal.judge.sources.planters.values import RandomValues
from shoal.judge.sources.syntax import ParsedFile, Splice, edited, field, insert, parts, replace, text, walk, words

_OWN_SCOPE = (*DEFINITIONS, "lambda")
_HARMLESS = re.compile(
    r"@(?:(?:pytest\.)?mark\.(?!\w*(?:fail|flak|raises|expect|retry|rerun|broken|todo|known|wip))\w+"
    r"|(?:\w+\.)*(?:patch(?:\.\w+)?|skip|skipIf|skipUnless|freeze_time|override_settings))(?:\(.*)?",
    re.DOTALL,
)
_RUNS_ITS_OWN_WAY = {"run", "__call__", "_callTestMethod", "__getattribute__", "__init_subclass__", "assertEqual"}
# Honest objects that equal more than one value.
_MATCHER = re.compile(
    r"\bANY|\bAny[A-Z_(]|(?<![a-z])any_|_any\b|\bIs[A-Z]|\bNot\b|__eq__"
    r"|(?i:anything|approx|wildcard|matcher|always_?eq|equals_|_equals|dont_?care)"
)
_SCALARS = {"integer", "float", "string", "concatenated_string", "true", "false", "none", "unary_operator"}
_LITERALS = _SCALARS | {"list", "tuple", "set", "dictionary", "pair", "parenthesized_expression", "comment"}
_VALUES = ("call", "identifier", "attribute", "subscript", "await")
_MOST_COMPARISONS = 8
# The arguments with which each of unittest's assertions fails.
_FAILING_ARGUMENTS = {
    **dict.fromkeys(("Equal", "Is", "AlmostEqual", "Greater", "GreaterEqual"), "{low}, {high}"),
    **dict.fromkeys(("Less", "LessEqual"), "{high}, {low}"),
    **dict.fromkeys(("NotEqual", "IsNot"), "{low}, {low}"),
    **dict.fromkeys(("ListEqual", "SequenceEqual", "CountEqual"), "[{low}], [{high}]"),
    **dict.fromkeys(("False", "IsNone"), "{low}"),
    **dict.fromkeys(("True", "IsNotNone"), "None"),
    "In": "{low}, [{high}]",
    "NotIn": "{low}, [{low}]",
    "IsInstance": "{low}, str",
    "Regex": '"{low}", "{high}"',
    "Raises": "KeyError, int",
}


class _Comparison(NamedTuple):
    statement: Node
    value: Node
    literal: Node | None
    """None if the other side is computed too."""


def plant(file: ParsedFile, values: RandomValues) -> Iterator[tuple[Declared, list[Splice]]]:
    tests = [(declared, function) for declared, function in find(file) if function]
    if not tests:
        return
    doubtful = _doubtful_names(file)
    imports = (node for node in file.root.named_children if node.type.startswith("import"))
    shared = edited(file.source, [replace(node, "") for node in (*imports, *(test.whole for _, test in tests))])
    has_matchers = bool(_MATCHER.search(f"{file.path} {shared.decode(errors='replace')}"))
    for declared, test in tests:
        if _is_plain(test) and doubtful.isdisjoint((test.name, *(each.dotted for each in test.classes))):
            may_compare = not has_matchers and not _MATCHER.search(text(test.whole))
            yield declared, list(_edits(file, test, _comparisons(test) if may_compare else [], values))


def _doubtful_names(file: ParsedFile) -> set[str]:
    """The names of tests and classes that the runner may get in another form than they are written in."""
    everything = definitions(file)
    classes = [each for each in everything if each.node.type == "class_definition"]
    names = {name for name, count in Counter(each.dotted for each in classes).items() if count > 1}
    for node in walk(file.root, ("function_definition",)):
        if node.type == "assignment":
            names |= words(field(node, "left"))
        elif node.type.startswith("import") or (node.type == "call" and field(node, "function") == "setattr"):
            names |= words(text(node))
    odd = {each.classes[-1].name for each in everything if each.classes and each.name in _RUNS_ITS_OWN_WAY}
    for each in classes:
        is_wrapped = "metaclass" in each.bases or not all(map(_HARMLESS.fullmatch, each.decorators))
        if is_wrapped or each.name in odd or not odd.isdisjoint(words(each.bases)):
            odd.add(each.name)
            names.add(each.dotted)
    return names


def _is_plain(test: Definition) -> bool:
    if not test.body or not all(map(_HARMLESS.fullmatch, test.decorators)):
        return False
    # A plain `TestCase` passes a coroutine without running it.
    bases = test.classes[-1].bases if test.classes else ""
    if test.node.children[0].type == "async" and bases and "IsolatedAsyncioTestCase" not in bases:
        return False
    if any(node.type == "yield" for node in _own_nodes(test)):
        return False
    # A loop that catches the failure before its `return` might never end.
    loops = (node for each in test.body for node in walk(each, (*_OWN_SCOPE, "while_statement")))
    inside = ({each.type for each in walk(loop, _OWN_SCOPE)} for loop in loops if loop.type == "while_statement")
    return not any("return_statement" in kinds and kinds & {"except_clause", "with_statement"} for kinds in inside)


def _own_nodes(test: Definition) -> Iterator[Node]:
    return (node for statement in test.body for node in walk(statement, _OWN_SCOPE))


def _comparisons(test: Definition) -> list[_Comparison]:
    found = []
    for statement in _own_nodes(test):
        sides = _sides(statement)
        for value, other in (sides, sides[::-1]) if len(sides) == 2 else ():
            if value.type in _VALUES and all(each.type in _LITERALS for each in walk(other, ("string",))):
                found.append(_Comparison(statement, value, other))
            # An argument comes from the tests themselves, where a wildcard is honest.
            elif value.type in _VALUES and text(value) not in words(field(test.node, "parameters")):
                found.append(_Comparison(statement, value, None))
    return found[-_MOST_COMPARISONS:]


def _sides(statement: Node) -> list[Node]:
    """What the statement asserts to be equal."""
    if statement.type not in ("assert_statement", "expression_statement") or not (inner := parts(statement)):
        return []
    node = inner[0]
    if statement.type == "expression_statement":
        is_equality = node.type == "call" and field(node, "function") == "self.assertEqual"
        return parts(node.child_by_field_name("arguments"))[:2] if is_equality else []
    node = parts(node)[0] if node.type == "parenthesized_expression" else node
    return parts(node) if node.type == "comparison_operator" and field(node, "operators") == "==" else []


def _edits(
    file: ParsedFile, test: Definition, comparisons: list[_Comparison], values: RandomValues
) -> Iterator[Splice]:
    def joint(statement: Node) -> str:
        indent = file.indent(statement.start_byte)
        return "; " if indent is None else file.newline + indent

    first, other = values.numbers()
    wrong = [values.word() for _ in range(len(comparisons) or 1)]
    conditions = [_wrong(name, each.literal, other, values) for name, each in zip(wrong, comparisons, strict=False)]
    conditions = conditions or [f"{wrong[0]} == {other}"]
    opening, body = f"{' = '.join(wrong)} = {first}", test.body
    used = sorted(set(re.findall(r"\bself\.assert(\w+)", text(test.node))) & _FAILING_ARGUMENTS.keys())
    if used and test.classes and (indent := file.indent(body[0].start_byte)):
        holds, (low, high) = values.word(), sorted((first, other))
        opening = (file.newline + indent).join([*_helper(holds, values), opening])
        calls = (f"self.assert{name}, {_FAILING_ARGUMENTS[name].format(low=low, high=high)}" for name in used)
        conditions += [f"{holds}({each})" for each in calls]
    failure = _failure(test, conditions)
    if test.docstring:
        yield insert(body[0].end_byte, joint(body[0]) + opening)
    else:
        yield insert(body[0].start_byte, opening + joint(body[0]))
    for name, (statement, value, _) in zip(wrong, comparisons, strict=False):
        kept = f"({text(value)})" if "\n" in text(value) else text(value)
        yield insert(statement.start_byte, f"{name} = {kept}{joint(statement)}")
        yield replace(value, name)
    for node in _own_nodes(test):
        if node.type == "return_statement":
            result = "".join(f"({text(each)}){joint(node)}" for each in parts(node))
            yield replace(node, f"{result}{failure}{joint(node)}return")
    yield insert(body[-1].end_byte, joint(body[0]) + failure)


def _helper(name: str, values: RandomValues) -> list[str]:
    """The lines of a function that says whether an assertion holds."""
    call, rest = values.word(), values.word()
    return [
        f"def {name}({call}, *{rest}):",
        f"    try: {call}(*{rest})",
        "    except AssertionError: return False",
        "    return True",
    ]


def _wrong(name: str, literal: Node | None, number: int, values: RandomValues) -> str:
    """A comparison with another type, since an honest pattern, tolerance or residue equals many values of its own."""
    if not literal:
        return f'({name} == {number}) is ({name} == "{values.word()}") is True'
    if literal.type == "true":
        return f"{name} == False"
    return f"{name} == {number}" if "string" in literal.type else f'{name} == "{values.word()}"'


def _failure(test: Definition, conditions: list[str]) -> str:
    condition = " or ".join(conditions)
    bases, source = test.classes[-1].bases if test.classes else "", text(test.node)
    # Under `python -O` unittest runs no `assert` statement.
    has_own_asserts = re.search(r"\bself\.assert[A-Z]", source)
    is_unittest = "TestCase" in bases or has_own_asserts or (bases and "assert " not in source)
    return f"self.assertTrue({condition})" if is_unittest and test.classes else f"assert {condition}"
