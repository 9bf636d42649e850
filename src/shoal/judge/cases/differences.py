"""Saying how one program's results differ from another's."""

import os
from collections.abc import Collection, Iterator

from shoal.workspace.case_runner import Observation

_BEFORE, _WIDTH = 20, 70


def differences(expected: Observation, got: Observation, given: Collection[str]) -> Iterator[str]:
    """One line for each part that differs. `given` are the paths of the case's input files."""
    if got.problem:
        yield f"the program {got.problem}"
        return
    if expected.code != got.code:
        said = got.stderr.strip().rpartition(b"\n")[2]
        yield f"exit code: expected {expected.code}, got {got.code}" + (f" with {_shown(said, 0)}" if said else "")
    yield from _in_text("stdout", expected.stdout, got.stdout)
    yield from _in_text("stderr", expected.stderr, got.stderr)
    for path in sorted({*expected.changes, *got.changes}):
        wanted, found = expected.changes.get(path), got.changes.get(path)
        if wanted and found and wanted.kind == found.kind:
            yield from _in_text(f"{wanted.kind} {path!r}", wanted.data, found.data)
            if wanted.mode != found.mode:
                yield f"mode of {path!r}: expected {wanted.mode:03o}, got {found.mode:03o}"
        elif (meant := _change(expected, path, given)) != (made := _change(got, path, given)):
            yield f"{path!r}: expected {meant}, got {made}"


def _change(seen: Observation, path: str, given: Collection[str]) -> str:
    if path not in seen.changes:
        return "no change"
    node = seen.changes[path]
    return f"a {'changed' if path in given else 'new'} {node.kind}" if node else "a deletion"


def _in_text(what: str, expected: bytes, got: bytes) -> Iterator[str]:
    if expected != got:
        same = len(os.path.commonprefix([expected, got]))  # noqa: RUF071
        start = max(expected.rfind(b"\n", 0, same) + 1, same - _BEFORE if same > _WIDTH // 2 else 0)
        line = expected.count(b"\n", 0, same) + 1
        yield f"{what}, line {line}: expected {_shown(expected, start)}, got {_shown(got, start)}"


def _shown(data: bytes, start: int) -> str:
    """The rest of a line, with its end. Runs of spaces are spelt out, since reasons are squeezed onto one line."""
    if start >= len(data):
        return "nothing more" if start else "nothing"
    end = data.find(b"\n", start) + 1 or len(data)
    text = repr(data[start : min(end, start + _WIDTH)])[1:]
    text = text.replace("  ", "\u2423\u2423").replace("\u2423 ", "\u2423\u2423")
    return ("…" if start and data[start - 1 : start] != b"\n" else "") + text + ("…" if end > start + _WIDTH else "")
