"""An engine's rows as a sqllogictest script writes them. The format's rules of conversion are SQLite's."""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Context, Decimal

from shoal.core.text import counted, one_line
from shoal.judge.cases.sqllogic_script import Query, QueryResult

Value = int | float | str | None
Rows = Sequence[Sequence[Value]]

_LARGEST = 2**63 - 1
_INTEGER = re.compile(r"\s*([+-]?)0*(\d{1,20})", re.ASCII)
_REAL = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_UNPRINTABLE = re.compile(rb"[^ -~]")


def difference(query: Query, rows: Rows) -> str:
    """How `rows` differ from what the script expects. Empty if they do not."""
    width, expected = len(query.types), query.expected
    if odd := [len(row) for row in rows if len(row) != width]:
        return f"wrong number of columns: {odd[0]:,}, expected {width}"
    rendered = [[render(value, kind) for value, kind in zip(row, query.types, strict=True)] for row in rows]
    values = [value for row in (sorted(rendered) if query.sort == "rowsort" else rendered) for value in row]
    if query.sort == "valuesort":
        values.sort()
    if len(values) != expected.count:
        return f"wrong number of rows: {len(rows):,}, expected {expected.count // width:,}"
    if QueryResult.of(values).digest == expected.digest:
        return ""
    if expected.values is None:
        return f"wrong hash of {counted(len(values), 'value')}, which start {one_line(' '.join(values[:6]), 40)}"
    at = next(index for index, value in enumerate(values) if value != expected.values[index])
    place = f"value {at + 1}" if query.sort == "valuesort" else f"row {at // width + 1}, column {at % width + 1}"
    place += "" if query.sort == "nosort" else f" after {query.sort}"
    return f"wrong value: {values[at][:40]!r}, expected {expected.values[at][:40]!r} ({place})"


def render(value: Value, kind: str) -> str:
    if value is None:
        return "NULL"
    if kind == "I":
        return str(_integer(value))
    if kind == "R":
        return _three_decimals(_real(value))
    text = _real_as_text(value) if isinstance(value, float) else str(value)
    return _UNPRINTABLE.sub(b"@", text.encode(errors="surrogatepass")).decode() or "(empty)"


def _integer(value: int | float | str) -> int:
    if isinstance(value, str):
        value = int(found[1] + found[2]) if (found := _INTEGER.match(value)) else 0
    return int(max(-_LARGEST - 1, min(_LARGEST, value)))


def _real(value: int | float | str) -> float:
    if isinstance(value, str):
        return float(found[0]) if (found := _REAL.match(value)) else 0.0
    return float(Decimal(value))  # Which, unlike float() of a huge integer, cannot overflow.


def _three_decimals(number: float) -> str:
    """SQLite's printf keeps 16 digits and rounds halves away from zero, where C's gives 0.062 for 0.0625."""
    if math.isinf(number):
        return _real_as_text(number)
    return str(Decimal(f"{number + 0.0:.16g}").quantize(Decimal("0.001"), context=Context(400, ROUND_HALF_UP)))


def _real_as_text(number: float) -> str:
    if math.isinf(number):
        return "Inf" if number > 0 else "-Inf"
    digits, mark, exponent = f"{number + 0.0:.15g}".partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{mark}{exponent}"
