"""Taking the function bodies out of one Python file, and leaving the rest as it is."""

import ast
import io
import tokenize
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

STUB = "raise NotImplementedError"

Function = ast.FunctionDef | ast.AsyncFunctionDef
Position = tuple[int, int]


@dataclass(frozen=True)
class Stubbed:
    """A file without its function bodies, and the text of each body that was taken out."""

    data: bytes
    bodies: list[str]


def stub(data: bytes) -> Stubbed:
    """`data` without its function bodies. Raises SyntaxError or ValueError if it is not Python."""
    encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)
    source = _Source(data.decode(encoding))
    pieces, bodies, done = [], [], 0
    for function in _outermost(source.tree):
        if not all(map(_is_placeholder, function.body)):
            start, end, replacement = source.cut(function)
            pieces += [source.text[done:start], replacement]
            bodies.append(source.text[start:end])
            done = end
    return Stubbed("".join([*pieces, source.text[done:]]).encode(encoding) if bodies else data, bodies)


def _outermost(node: ast.AST) -> Iterator[Function]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _outermost(child)


def _is_placeholder(statement: ast.stmt) -> bool:
    """Whether the statement is a placeholder, as in overloads, protocols, abstract methods and hooks."""
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Raise(exc=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))):
            return name == "NotImplementedError"
    return False


class _Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self._lines = ["", *io.StringIO(text, newline="")]
        self._starts = list(accumulate(map(len, self._lines), initial=0))
        plain = io.StringIO(text, newline=None)
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(plain.getvalue())
            tokens = list(tokenize.generate_tokens(plain.readline))
        self._colons = [token.end for token in tokens if token.exact_type == tokenize.COLON]
        self._statement_ends = [token.start for token in tokens if token.type == tokenize.NEWLINE]

    def cut(self, function: Function) -> tuple[int, int, str]:
        """Where the body starts and ends in the text, and what goes in its place."""
        first = function.body[0]
        opening = (getattr(first, "decorator_list", None) or [first])[0]
        begins = self._position(opening.lineno, opening.col_offset)
        colon = self._colons[bisect_left(self._colons, (begins[0], begins[1] + 1)) - 1]
        header_row, last_row = self._last_row(colon), self._last_row(self._end(function.body[-1]))
        has_docstring = ast.get_docstring(function, clean=False) is not None
        if begins[0] <= header_row:
            kept, joint = (self._end(first), "; ") if has_docstring else (colon, " ")
            return self._offset(kept), self._row_end(last_row), joint + STUB
        start = self._row_end(header_row)
        indent = _indent(self._lines[begins[0]])
        new_line = self.text[start : self._starts[header_row + 1]] + indent
        docstring = new_line + self.text[self._offset(begins) : self._offset(self._end(first))] if has_docstring else ""
        return start, self._row_end(self._with_comments(last_row, function)), docstring + new_line + STUB

    def _with_comments(self, last: int, function: Function) -> int:
        """The body's last row. Comments after the last statement belong to it while they are indented like it."""
        for row in range(last + 1, len(self._lines)):
            line = self._lines[row]
            if line.lstrip().startswith("#") and len(_indent(line)) > function.col_offset:
                last = row
            elif line.strip():
                break
        return last

    def _last_row(self, position: Position) -> int:
        return self._statement_ends[bisect_left(self._statement_ends, position)][0]

    def _position(self, row: int, utf8_column: int) -> Position:
        return row, len(self._lines[row].encode()[:utf8_column].decode())

    def _end(self, node: ast.stmt) -> Position:
        return self._position(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, position: Position) -> int:
        return self._starts[position[0]] + position[1]

    def _row_end(self, row: int) -> int:
        return self._starts[row] + len(self._lines[row].rstrip("\r\n"))


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
