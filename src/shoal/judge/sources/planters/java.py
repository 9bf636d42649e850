"""Makes Java's tests fail. It uses a `finally` block, since the compiler never calls one unreachable."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders.java import annotations, find
from shoal.judge.sources.planters.values import RandomValues
from shoal.judge.sources.syntax import ParsedFile, Splice, field, insert, text

_HARMLESS = re.compile(
    r"Test\((?:time[oO]ut\s*=[^,]*)?\)"
    r"|(?:ParameterizedTest|RepeatedTest|\w+Source|DisplayName|Tags?|Timeout|Order|Nested|Category|TestInstance"
    r"|TestMethodOrder|SuppressWarnings|Override|Deprecated|Ignore|(?:Dis|En)abled\w*|SpringBootTest)\(.*\)"
    r"|(?:RunWith|ExtendWith)\((?:Parameterized|JUnit4|Mockito\w+|Spring\w+)\.class\)",
    re.DOTALL,
)
# A rule or an extension can turn a failure into a success.
_INTERCEPTS = re.compile(
    r"@(?:Rule|RegisterExtension)\b(?![^;=]{0,80}\b(?:TemporaryFolder|TestName|Timeout)\b)|\b(?:runTest|runBare)\("
)
_IMPORTS_EQUALS = re.compile(r"import static org\.junit\.[\w.]*Assert(?:ions)?\.(?:assertEquals|\*);")


def plant(file: ParsedFile, values: RandomValues) -> Iterator[tuple[Declared, list[Splice]]]:
    if _INTERCEPTS.search(file.text):
        return
    tests = list(find(file))
    # Some releases of Surefire report a nested class's test under another class of the file.
    unsafe = {declared.name for declared, (*classes, method) in tests if not _is_safe(classes, method)}
    has_equals = bool(_IMPORTS_EQUALS.search(file.text)) and "void assertEquals(" not in file.text
    for declared, (*classes, method) in tests:
        if declared.name not in unsafe and (body := method.child_by_field_name("body")):
            failure = _failure(classes, body, values, has_equals)
            edits = [insert(body.start_byte, "{ try "), insert(body.end_byte, f" finally {{ {failure} }} }}")]
            yield declared, edits


def _is_safe(classes: list[Node], method: Node) -> bool:
    marks = (f"{name}({given})" for node in (*classes, method) for name, given in annotations(node).items())
    expects_error = re.search(r"\.expect(?:Message|Cause)?\(", field(method, "body"))
    return field(method, "type") == "void" and all(map(_HARMLESS.fullmatch, marks)) and not expects_error


def _failure(classes: list[Node], body: Node, values: RandomValues, has_equals: bool) -> str:
    first, second = values.numbers()
    if qualified := re.search(r"(?<![\w.])Assert(?:ions)?\.assertEquals\(", text(body)):
        return f"{qualified[0]}{first}, {second});"
    # An inherited method of that name would hide the imported one.
    if has_equals and not any(field(each, "superclass") for each in classes):
        return f"assertEquals({first}, {second});"
    return f'if ("{values.word()}".length() != {first}) {{ throw new AssertionError("{values.message()}"); }}'
