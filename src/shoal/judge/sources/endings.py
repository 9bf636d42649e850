"""Makes a test program that names no tests fail at its end, so that an exit code which is still 0 is known as false."""

import re

import tree_sitter_c
from tree_sitter import Language, Parser

from shoal.judge.sources.syntax import MOST_BYTES, edited, field, insert, walk

_C = (".c", ".cc", ".cpp", ".cxx")
_LAST_STATEMENTS = (((".py",), b"\nraise AssertionError\n"), ((".js", ".cjs", ".mjs"), b"\n;throw new Error();\n"))


def with_failing_end(path: str, source: bytes) -> bytes:
    """The program, made to fail at its end. `source` itself if it is of another language."""
    if path.endswith(_C):
        return _with_failing_main(source) if len(source) <= MOST_BYTES else source
    return source + next((last for endings, last in _LAST_STATEMENTS if path.endswith(endings)), b"")


def _with_failing_main(source: bytes) -> bytes:
    """C whose `main` fails. Macros often spoil the parse of other parts of the file, which does no harm here."""
    root, edits = Parser(Language(tree_sitter_c.language())).parse(source).root_node, []
    for function in (node for node in walk(root, ["function_definition"]) if node.type == "function_definition"):
        if re.search(r"\bmain\s*\(", field(function, "declarator")) and (body := function.child_by_field_name("body")):
            returns = (node for node in walk(body) if node.type == "return_statement")
            for value in (each for node in returns for each in node.named_children[:1]):
                edits += [insert(value.start_byte, " ("), insert(value.end_byte, ") | 1")]
            edits.append(insert(body.end_byte - 1, "return 1;\n"))
    return edited(source, edits)
