"""Reading the text files that a user points Shoal at."""

import io
import re
import tomllib
from pathlib import Path

from shoal.config.loading.validation import Table
from shoal.core.errors import UsageError
from shoal.core.text import one_line

CONFIG_MEGABYTES = 1
GOAL_MEGABYTES = 4

_SAVE_AS_UTF8 = "If it was saved as UTF-16 or in a Windows encoding, save it again as UTF-8."


def read_text(path: Path, megabytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(megabytes * 2**20 + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > megabytes * 2**20:
        raise UsageError(f"{path} is larger than the limit of {megabytes} MB.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not UTF-8 text (line {line}).", _SAVE_AS_UTF8) from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text: it holds zero bytes.", _SAVE_AS_UTF8)
    return text


def read_goal(path: Path) -> str:
    goal = read_text(path, GOAL_MEGABYTES).strip()
    if not goal:
        raise UsageError(f"The goal file {path} is empty.")
    return goal


def read_toml(path: Path) -> Table:
    text = read_text(path, CONFIG_MEGABYTES)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be a config.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", _syntax_hint(text, str(error))) from None


def _syntax_hint(text: str, complaint: str) -> str:
    place = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    shown = f"The line is: {one_line(line)}"
    if re.search("[\u2018\u2019\u201c\u201d\u201e]", line):
        return f'Replace the curly (smart) quotes with straight ones, ". {shown}'
    if odd := re.search("[\u00a0\u200b\u202f\u3000\ufeff]", line):
        return f"Remove the invisible character U+{ord(odd[0]):04X} in column {odd.start() + 1}. {shown}"
    if "\\" in line:
        return f"Put text that has backslashes in 'single quotes'. {shown}"
    if re.search(r"""=\s*[^\s"'\[{]""", line):
        return (
            f'Text needs quotes, as in time = "4h"; write numbers as 1234.5, and true or false in lower case. {shown}'
        )
    return shown
