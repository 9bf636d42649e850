"""Reading a TOML file of differential cases."""

import posixpath
import re
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from shoal.config.loading.validation import dotted, validate
from shoal.config.schema.fields import Section, Strings
from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.judge.cases.normalisers import known_normalisers
from shoal.workspace.case_runner import MOST_BYTES, MOST_FILES, MOST_STDIN, Inputs

_MEGABYTES = 16
_LONGEST_ARGUMENT = 100_000


def _content(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, dict) and [key.lower() for key in value] == ["hex"]:
        (digits,) = value.values()
        if isinstance(digits, str):
            return bytes.fromhex(digits)
    raise ValueError('write text in quotes, or bytes as { hex = "00 ff" }; a file name with a dot needs quotes too')


def _split(value: object) -> object:
    if not isinstance(value, str):
        return value
    if odd := re.search(r"[^\S \t\r\n]", value):
        raise ValueError(f"it has the unusual space U+{ord(odd[0]):04X}; type a plain one, or write args as a list")
    return shlex.split(value)


def _digits(value: object) -> object:
    return str(value) if type(value) is int else value


def _passable(value: str) -> str:
    if "\0" in value or len(value.encode()) > _LONGEST_ARGUMENT:
        raise ValueError(f"a program cannot be given a zero byte, or more than {_LONGEST_ARGUMENT:,} bytes, there")
    return value


_Content = Annotated[bytes, BeforeValidator(_content)]
_Word = Annotated[str, BeforeValidator(_digits), AfterValidator(_passable)]


class _CaseTable(Section):
    args: Annotated[tuple[_Word, ...], BeforeValidator(_split)] = ()
    stdin: _Content = b""
    files: dict[str, _Content] = {}  # noqa: RUF012
    env: dict[str, _Word] = {}  # noqa: RUF012
    normalise: Strings = []  # noqa: RUF012


class _FileTable(Section):
    case: dict[str, _CaseTable] = {}  # noqa: RUF012
    files: dict[str, _Content] = {}  # noqa: RUF012
    normalise: Strings = []  # noqa: RUF012


@dataclass(frozen=True)
class DifferentialCase:
    """What both programs are given, and which differences between their results are ignored."""

    inputs: Inputs
    normalisers: frozenset[str]


def read_cases(path: str, data: bytes, normalisers: frozenset[str]) -> dict[str, DifferentialCase]:
    """The file's cases, by the names of their tests. `normalisers` are those of every case."""
    try:
        table = _table(data)
        normalisers |= known_normalisers(table.normalise, "normalise")
        return {f"{path}::{name}": _case(name, case, table, normalisers) for name, case in table.case.items()}
    except UsageError as error:
        raise UsageError(f"The cases in {path}: {error.message}", error.hint) from None


def _table(data: bytes) -> _FileTable:
    if len(data) > _MEGABYTES * 10**6:
        raise UsageError(f"the file is larger than the limit of {_MEGABYTES} MB.", "Split it.")
    try:
        raw = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("the file is not UTF-8 text.", 'Save it as UTF-8; write bytes as { hex = "ff" }.') from None
    except (ValueError, RecursionError) as error:
        hint = "Text needs straight quotes, and each case a name of its own."
        raise UsageError(f"the file is not valid TOML: {error}.", hint) from None
    form = "Start each case with a line such as [case.my-name]."
    if isinstance(raw.get("case"), list):
        raise UsageError("[[case]] gives a case no name.", form)
    table = validate(_FileTable, raw, "")
    if not table.case:
        raise UsageError("the file has no case.", form)
    return table


def _case(name: str, case: _CaseTable, file: _FileTable, normalisers: frozenset[str]) -> DifferentialCase:
    where = dotted(("case", name))
    if not name.strip() or not name.isprintable():
        raise UsageError(f"{where} needs a name of printable characters.")
    for variable in case.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise UsageError(f"{where}.env has {one_line(variable, 40)!r}, which is not the name of a variable.")
    if len(case.stdin) > MOST_STDIN:
        raise UsageError(f"{where}.stdin is larger than the limit of {MOST_STDIN // 10**6} MB.", "Use a file.")
    files = {_inner(path, where): data for path, data in (file.files | case.files).items()}
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
    if both := folders & files.keys():
        raise UsageError(f"{where} has {min(both)!r} both as a file and as a folder.")
    if len(files) + len(folders) > MOST_FILES or sum(map(len, files.values())) > MOST_BYTES:
        raise UsageError(f"{where} has more than {MOST_FILES:,} files, or {MOST_BYTES // 10**6} MB of them.")
    inputs = Inputs(case.args, case.stdin, files, case.env)
    return DifferentialCase(inputs, normalisers | known_normalisers(case.normalise, f"{where}.normalise"))


def _inner(written: str, where: str) -> str:
    path = posixpath.normpath(written)
    if "\0" in path or written.endswith("/") or len(path.encode()) > 255 or {"", ".", ".."} & set(path.split("/")):
        raise UsageError(
            f"{where} cannot have a file named {one_line(written, 60)!r}.",
            "Give a file's path inside the case's folder, of at most 255 bytes.",
        )
    return path
