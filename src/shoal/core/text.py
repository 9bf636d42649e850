"""Bounding and cleaning text that came from users, models and repositories."""

import re
from collections.abc import Iterable
from functools import lru_cache

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def encode(text: str) -> bytes:
    """UTF-8, with `?` for the lone surrogates that JSON and file names can hold."""
    return text.encode(errors="replace")


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot drive a terminal. Newlines and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def excerpt(text: str, limit: int, where: str = "") -> str:
    """The start and end of `text`, in about `limit` bytes. `where` names a file that holds all of it."""
    data = encode(text)
    if len(data) <= limit:
        return text
    return join_ends(data[: limit // 2], data[len(data) - limit // 2 :], len(data), where)


def join_ends(head: bytes, tail: bytes, size: int, where: str) -> str:
    rest = f"; all of it is in {where}" if where else ""
    gap = f"\n[... {size - len(head) - len(tail):,} bytes left out{rest} ...]\n"
    return head.decode(errors="replace") + gap + tail.decode(errors="replace")


def listed(names: Iterable[str], most: int = 8) -> str:
    """`a, b, c and 4 more`."""
    everything = list(names)
    shown = ", ".join(everything[:most])
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"


@lru_cache(maxsize=256)
def counted(number: int, noun: str) -> str:
    plural = f"{noun.removesuffix('is')}es" if noun.endswith("sis") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"
