"""Carrying an edit of a file over to the files that it was split into."""

from collections.abc import Iterator, Mapping

from shoal.git.diff import changed_runs
from shoal.mechanisms.edits import Edit, lines_of

_CONTEXTS = (8, 4, 2, 1)


def carry(edit: Edit, parts: Mapping[str, str]) -> dict[str, str] | None:
    """The new text of each part that changes. None unless every hunk has exactly one place to go."""
    old = lines_of(edit.old)
    # A newline first, so that a search for whole lines finds them at the start of a file too.
    texts = {path: f"\n{text}" for path, text in parts.items()}
    splices: dict[str, list[tuple[int, int, str]]] = {}
    for start, end, lines in changed_runs(old, lines_of(edit.new)):
        if not (place := _place(old, start, end, texts)):
            return None
        path, at = place
        splices.setdefault(path, []).append((at, at + len("".join(old[start:end])), "".join(lines)))
    carried = {}
    for path, cuts in splices.items():
        pieces: list[str] = []
        done = 1
        for first, last, text in sorted(cuts):
            if first < done:
                return None
            pieces += (texts[path][done:first], text)
            done = last
        carried[path] = "".join([*pieces, texts[path][done:]])
    return carried


def _place(old: list[str], start: int, end: int, texts: Mapping[str, str]) -> tuple[str, int] | None:
    for before, after in _surroundings(old, start, end):
        wanted = "\n" + before + "".join(old[start:end]) + after
        # What could be elsewhere in the old file proves nothing by being found once now.
        if not wanted.strip() or _occurrences(f"\n{''.join(old)}", wanted) > 1:
            continue
        found = [path for path, text in texts.items() for _ in range(_occurrences(text, wanted))]
        if len(found) != 1:
            continue
        text = texts[found[0]]
        # An insertion at an edge of the file has only one side to go by, and another may have got there first.
        if start == end and not ((before or text.startswith(wanted)) and (after or text.endswith(wanted))):
            return None
        return found[0], text.index(wanted) + 1 + len(before)
    return None


def _surroundings(old: list[str], start: int, end: int) -> Iterator[tuple[str, str]]:
    """The lines on both sides first. One side will do for a replacement, which may lie at a cut."""
    sides = [("".join(old[max(0, start - width) : start]), "".join(old[end : end + width])) for width in _CONTEXTS]
    yield from sides
    if end > start:
        for before, after in sides:
            yield before, ""
            yield "", after


def _occurrences(text: str, wanted: str) -> int:
    """None, one or, for any more, two. They may overlap."""
    first = text.find(wanted)
    return 0 if first < 0 else 1 + (text.find(wanted, first + 1) >= 0)
