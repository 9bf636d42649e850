"""Makes a JavaScript test fail after its body, after the promise that it returns, or when it calls `done`."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders.javascript import FUNCTIONS, PLAIN_MODIFIERS, DeclaringCall, find, parameters
from shoal.judge.sources.planters.values import RandomValues
from shoal.judge.sources.syntax import ParsedFile, Splice, field, insert, parts, text, walk

_PLAIN_OPTIONS = re.compile(r"[\d_ *]*|[A-Z_]+|\{(?!.*(?:fail|todo|\.\.\.)).*\}", re.DOTALL | re.IGNORECASE)
_RUNNER = re.compile(r"""["'](node:test|vitest|mocha|@jest/globals)["']""")
_EXPECT = re.compile(r"\)\s*(\.(?:toBe|toEqual|toStrictEqual|to\.equal|to\.eql))\(")
_ASSERT = re.compile(r"(?<![\w.])assert\.(?:equal|strictEqual|deepEqual|deepStrictEqual)\(")
_BINDINGS = ("import_statement", "variable_declarator", "function_declaration", "assignment_expression")


def plant(file: ParsedFile, values: RandomValues) -> Iterator[tuple[Declared, list[Splice]]]:
    tests = list(find(file))
    rebound, runners = _rebound(file) if tests else set(), set(_RUNNER.findall(file.text))
    for declared, calls in tests:
        is_plain = all(_is_plain(call) and call.chain[0] not in rebound for call in calls)
        if is_plain and (edits := _edits(file, calls[-1], runners, values)):
            yield declared, edits


def _rebound(file: ParsedFile) -> set[str]:
    """The names that the file binds to something else than a runner's own functions."""
    names = set()
    for node in walk(file.root):
        if node.type in _BINDINGS:
            target = node.child_by_field_name("name") or node.child_by_field_name("left") or node
            origin = node.child_by_field_name("source") or node.child_by_field_name("value")
            is_runner = origin and origin.byte_range[1] - origin.start_byte < 40 and _RUNNER.search(text(origin))
            if target.type != "member_expression" and not is_runner:
                names |= {text(each) for each in walk(target) if "identifier" in each.type}
    # These are everyday names for variables too.
    return names - {"context", "suite"}


def _is_plain(call: DeclaringCall) -> bool:
    is_name = call.options.isidentifier() and not call.options.isupper()
    return PLAIN_MODIFIERS.issuperset(call.chain[1:]) and bool(_PLAIN_OPTIONS.fullmatch(call.options)) and not is_name


def _edits(file: ParsedFile, call: DeclaringCall, runners: set[str], values: RandomValues) -> list[Splice]:
    function = call.callback
    if not function or function.type == "generator_function" or not (body := function.child_by_field_name("body")):
        return []
    is_async = function.children[0].type == "async"
    if done := _done(call, body, runners):
        is_plain = done.type == "identifier" and not is_async and "each" not in call.chain
        return _through_done(file, text(done), body, values) if is_plain else []
    failure, start, end = _failure(body, values), body.start_byte, body.end_byte
    statements = {node.type for node in walk(body, FUNCTIONS)}
    if body.type == "statement_block" and statements.isdisjoint(("return_statement", "throw_statement")):
        last = next(reversed(parts(body)), None)
        # TypeScript refuses a statement that follows an endless loop.
        if not last or last.type not in ("while_statement", "for_statement", "do_statement"):
            joint = ";" if last and not text(last).endswith(";") else ""
            return [insert(last.end_byte if last else start + 1, f"{joint} {failure}")]
    if is_async:
        return [insert(start, "{ await (async () => "), insert(end, f")(); {failure} }}")]
    if field(function, "return_type"):
        return []
    return [insert(start, "{ return Promise.resolve((() => "), insert(end, f")()).then(() => {{ {failure} }}); }}")]


def _done(call: DeclaringCall, body: Node, runners: set[str]) -> Node | None:
    """The parameter through which the test may say that it has ended."""
    given = parameters(call.callback)
    if not given or "vitest" in runners or given[-1].type in ("object_pattern", "array_pattern"):
        return None
    if "node:test" in runners:
        return given[1] if len(given) > 1 else None
    if "each" in call.chain or "for" in call.chain:
        return given[-1] if text(given[-1]) in ("done", "cb", "callback") else None
    called_or_passed = rf"(?<![\w$]){re.escape(text(given[0]))}(?![\w$]|\.(?!bind|call|apply))"
    return given[0] if re.search(called_or_passed, text(body)) or given[0].type != "identifier" else None


def _through_done(file: ParsedFile, done: str, body: Node, values: RandomValues) -> list[Splice]:
    real, given, error = values.word(), values.word(), f'new Error("{values.message()}")'
    typed = ": any" if file.path.endswith(("ts", "tsx")) else ""
    optional = "?" if typed else ""
    # Vitest and Node pass a context in this place, and do not wait for it to be called.
    guard = f'if (typeof {real} !== "function" || {real}.task) throw {error};'
    wrapper = f"Object.assign(({given}{optional}{typed}) => {real}({given} || {error}), {real})"
    opening = f"{{ const {real}{typed} = {done}; {guard} {done} = {wrapper}; return (() => "
    return [insert(body.start_byte, opening), insert(body.end_byte, ")(); }")]


def _failure(body: Node, values: RandomValues) -> str:
    """A failing statement. TypeScript refuses to compare two literals, so one side is computed."""
    actual, expected, source = f'"{values.word()}".length', values.numbers()[0], text(body)
    if "expect(" in source and (matcher := _EXPECT.search(source)):
        return f"expect({actual}){matcher[1]}({expected});"
    if found := _ASSERT.search(source):
        return f"{found[0]}{actual}, {expected});"
    return f'if ({actual} !== {expected}) throw new Error("{values.message()}");'
