"""Decisions as design docs hold them, and references to them as code does."""

import re
from collections.abc import Iterator

from msgspec import Struct

from shoal.core.text import encode

ID = r"[a-z0-9][a-z0-9_-]{0,63}"
_REFERENCE = re.compile(r"\[\[[ \t]*decision[ \t]*:[ \t]*([^\]\n]{1,200})\]\]", re.IGNORECASE)
_HEADING = re.compile(r"\ufeff? {0,3}(#{1,6})\s+(.*)")
_TITLE = re.compile(rf"decision\s+`?({ID})`?(?:\s*:|\s+[-\u2013\u2014]\s)(.+)", re.IGNORECASE)
_FIELD = re.compile(r"[-*\s]*(related|replaces)[*\s]*:(.*)", re.IGNORECASE)
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
RECONCILER = "reconciler"


class Decision(Struct, frozen=True):
    """The answer to one design question, as a design doc holds it."""

    id: str
    question: str
    answer: str
    related: tuple[str, ...] = ()
    """The decisions that its maker has read, and keeps to."""
    replaces: tuple[str, ...] = ()


def references(text: str) -> dict[str, list[int]]:
    """The ids that `text` refers to, each with its lines."""
    found: dict[str, list[int]] = {}
    line, counted = 1, 0
    for match in _REFERENCE.finditer(text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        for name in filter(None, map(str.strip, match[1].lower().split(","))):
            found.setdefault(name, []).append(line)
    return found


def decisions_in(text: str) -> list[Decision]:
    lines = encode(text).decode().splitlines()
    return [_decision(title, lines[start + 1 : end]) for title, start, end in _sections(lines)]


def with_decision(text: str, decision: Decision) -> str:
    """The doc with `decision` in place of the one with its id, or else added at the end."""
    lines = text.splitlines()
    places = ((start, end) for title, start, end in _sections(lines) if title[1].lower() == decision.id)
    start, end = next(places, (len(lines), len(lines)))
    marks = heading[1] if lines[start:end] and (heading := _HEADING.match(lines[start])) else "#"
    fields = (("Related", decision.related), ("Replaces", decision.replaces))
    parts = [
        "\n".join(lines[:start]).rstrip(),
        f"{marks} Decision {decision.id}: {' '.join(decision.question.split())}",
        "\n".join(f"{name}: {', '.join(ids)}" for name, ids in fields if ids),
        "\n".join(_under(marks, decision.answer.strip().splitlines())),
        "\n".join(lines[end:]),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def says_the_same(one: Decision, other: Decision) -> bool:
    return (one.question.split(), one.answer.split()) == (other.question.split(), other.answer.split())


def _fences(lines: list[str]) -> list[str]:
    """For each line, the code fence that is open after it."""
    fences = [""]
    for line in lines:
        fence, mark = fences[-1], _FENCE.match(line)
        fences.append(fence if not mark else mark[1] if not fence else "" if mark[1].startswith(fence) else fence)
    return fences[1:]


def _headings(lines: list[str]) -> Iterator[tuple[int, re.Match[str]]]:
    for number, (line, fence) in enumerate(zip(lines, _fences(lines), strict=True)):
        if not fence and (heading := _HEADING.match(line)):
            yield number, heading


def _sections(lines: list[str]) -> Iterator[tuple[re.Match[str], int, int]]:
    """A decision runs from its heading to the next decision, or to the next heading that is not below it."""
    current: tuple[re.Match[str], int, int] | None = None
    for number, heading in _headings(lines):
        title, level = _TITLE.match(heading[2]), len(heading[1])
        if current and (title or level <= current[2]):
            yield current[0], current[1], number
            current = None
        if title:
            current = title, number, level
    if current:
        yield current[0], current[1], len(lines)


def _under(marks: str, answer: list[str]) -> list[str]:
    """A heading in an answer must neither end its decision nor start another, and no fence may hide the next."""
    for number, heading in _headings(answer):
        if len(heading[1]) <= len(marks) or _TITLE.match(heading[2]):
            answer[number] = f"**{heading[2]}**"
    return [*answer, *filter(None, _fences(answer)[-1:])]


def _decision(title: re.Match[str], body: list[str]) -> Decision:
    ids: dict[str, list[str]] = {"related": [], "replaces": []}
    start = 0
    while start < len(body) and ((field := _FIELD.match(body[start])) or not body[start].strip()):
        if field:
            ids[field[1].lower()] += re.findall(ID, field[2].lower())
        start += 1
    answer = "\n".join(body[start:]).strip()
    return Decision(title[1].lower(), " ".join(title[2].split()), answer, tuple(ids["related"]), tuple(ids["replaces"]))
