"""Reading a sqllogictest script."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import md5
from itertools import groupby

from shoal.core.errors import UsageError
from shoal.core.text import one_line

ENGINE = "sqlite"
"""The name that `skipif` and `onlyif` are tested against."""
MEGABYTES = 64

_SORTS = ("nosort", "rowsort", "valuesort")
_HASHED = re.compile(r"\s*(\d{1,18})\s+values\s+hashing\s+to\s+([0-9a-f]{32})\s*", re.IGNORECASE)
_HEADER = re.compile(r"\s*(statement\s+(ok|error)|query\s+[tir]+(\s+\w+sort(\s+\S+)?)?)\s*(#.*)?", re.IGNORECASE)

_Line = tuple[int, str]


@dataclass(frozen=True, slots=True)
class QueryResult:
    """The values of a query's rows."""

    count: int
    digest: str
    values: Sequence[str] | None = None
    """None where the script gives only the hash."""

    @classmethod
    def of(cls, values: Sequence[str]) -> "QueryResult":
        text = "".join(f"{value}\n" for value in values)
        return cls(len(values), md5(text.encode(), usedforsecurity=False).hexdigest(), values)


@dataclass(frozen=True, slots=True)
class Statement:
    """SQL that must succeed or fail, and gives no rows."""

    line: int
    sql: str
    must_fail: bool


@dataclass(frozen=True, slots=True)
class Query:
    """SQL, and the rows that it must give."""

    line: int
    sql: str
    types: str
    sort: str
    label: str
    expected: QueryResult
    states_result: bool


ScriptRecord = Statement | Query


class _MistakeError(Exception):
    def __init__(self, line: int, cause: str, remedy: str) -> None:
        self.line, self.cause, self.remedy = line, cause, remedy


def read_script(name: str, data: bytes) -> list[ScriptRecord]:
    """The records that apply to `ENGINE`, in order."""
    if len(data) > MEGABYTES * 2**20:
        raise UsageError(f"The script {name} is larger than the limit of {MEGABYTES} MB.", "Split it.")
    try:
        lines = [line.removesuffix("\n") for line in io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")]
        return _with_labels(list(_records(lines)))
    except UnicodeDecodeError:
        raise UsageError(f"The script {name} is not UTF-8 text.", "Save it again as UTF-8.") from None
    except _MistakeError as mistake:
        raise UsageError(f"Line {mistake.line} of the script {name} {mistake.cause}.", mistake.remedy) from None


def _records(lines: list[str]) -> Iterator[tuple[ScriptRecord, bool]]:
    """Each record, with whether it applies. Of the others, only labelled queries matter."""
    kept = ((number, line) for number, line in enumerate(lines, 1) if not line.startswith("#"))
    for is_record, group in groupby(kept, key=lambda line: bool(line[1].strip())):
        applies, condition = True, 0
        for number, line in group if is_record else ():
            kind, *words = line.partition("#")[0].split() or ["#"]
            kind = kind.lower()
            if kind in ("skipif", "onlyif") and words:
                applies &= (words[0].lower() == ENGINE) == (kind == "onlyif")
                condition = number
            elif kind == "halt" and applies:
                return
            elif kind == "halt" or (kind == "hash-threshold" and words and words[0].isdecimal()):
                applies, condition = True, 0
            elif kind != "#":
                # The rest of the group is this record's body, so the loop ends here.
                body, condition = list(group), 0  # noqa: B031
                if applies or (kind == "query" and len(words) > 2):
                    yield _record((number, line), kind, words, body), applies
        if condition:
            raise _MistakeError(condition, "is a condition with no record", "Remove the blank line after it.")


def _record(header: _Line, kind: str, words: list[str], body: list[_Line]) -> ScriptRecord:
    number, line = header
    if kind not in ("statement", "query"):
        raise _MistakeError(
            number,
            f"starts no record: {one_line(line, 60)}",
            "A record is a statement, a query, hash-threshold N or halt, and has no blank line inside it.",
        )
    if stray := next((at for at, text in body if _HEADER.fullmatch(text)), None):
        raise _MistakeError(stray, "starts a record inside another", "Put a blank line before it.")
    rule = next((index for index, (_, text) in enumerate(body) if text.strip() == "----"), len(body))
    if not (sql := "\n".join(text for _, text in body[:rule])):
        raise _MistakeError(number, f"starts a {kind} with no SQL", "Put the SQL on the next line.")
    if kind == "statement":
        if [word.lower() for word in words] not in (["ok"], ["error"]) or rule < len(body):
            remedy = "Write `statement ok` or `statement error`, then only the SQL. Messages are not compared."
            raise _MistakeError(number, "starts a statement of an unknown form", remedy)
        return Statement(number, sql, words[0].lower() == "error")
    types, sort, label = [*words, "", "", ""][:3]
    types, sort = types.upper(), sort.lower() or "nosort"
    if not re.fullmatch("[TIR]+", types) or sort not in _SORTS:
        remedy = f"Write `query`, then T, I or R for each column, then one of {', '.join(_SORTS)}, then any label."
        raise _MistakeError(number, f"starts a query of an unknown form: {one_line(line, 60)}", remedy)
    return Query(number, sql, types, sort, label, _expected(body[rule + 1 :], types, sort), rule < len(body))


def _expected(lines: list[_Line], types: str, sort: str) -> QueryResult:
    if len(lines) == 1 and (hashed := _HASHED.fullmatch(lines[0][1])):
        return QueryResult(int(hashed[1]), hashed[2].lower())
    one_each = "Give one value on each line, not one row."
    if len(lines) % len(types):
        raise _MistakeError(lines[0][0], f"starts a result that does not fill rows of {len(types)} columns", one_each)
    values = []
    for index, (number, text) in enumerate(lines):
        # Spaces around text are part of it.
        may_be_text = "T" in (types if sort == "valuesort" else types[index % len(types)])
        values.append(value := text if may_be_text else text.strip())
        if not (value.isascii() and value.isprintable()):
            remedy = f"{one_each} Write @ for each byte of text that is not printable ASCII."
            raise _MistakeError(number, "holds a tab or another character that no result has", remedy)
        if not may_be_text and not re.fullmatch(r"NULL|-?(\d+(\.\d{3})?|Inf)", value):
            remedy = f"{one_each} Write NULL, a whole number for I, or three decimals for R."
            raise _MistakeError(number, f"is not a value of a numeric column: {one_line(value, 60)}", remedy)
    return QueryResult.of(values)


def _with_labels(records: list[tuple[ScriptRecord, bool]]) -> list[ScriptRecord]:
    """The records that apply, each query with its label's result. That keeps each test independent of the others."""
    stated: dict[str, Query] = {}
    for query, applies in records:
        if isinstance(query, Query) and query.label and query.states_result and (applies or query.expected.count):
            first = stated.setdefault(query.label, query)
            if first.expected.digest != query.expected.digest:
                cause = f"has the label of line {first.line} but another result, so no engine could pass both"
                raise _MistakeError(query.line, cause, "Correct the result or the label.")
    return [
        replace(record, expected=stated[record.label].expected)
        if isinstance(record, Query) and not record.states_result and record.label in stated
        else record
        for record, applies in records
        if applies
    ]
