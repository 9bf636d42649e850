"""Diffs of the trunk's files, for a model to read."""

from collections.abc import Iterator, Mapping

from shoal.core.text import encode, excerpt, one_line
from shoal.core.work import Entry
from shoal.git.diff import Diff
from shoal.mechanisms.context import MechanismContext

_MOST_BYTES_COMPARED = 2**21


def patches(context: MechanismContext, versions: Mapping[str, tuple[Entry | None, Entry | None]], limit: int) -> str:
    """The diff from the first version of each path to the second."""
    local = context.local
    lines = (line for path in sorted(versions) for line in _patch(context, local(path), *versions[path]))
    return excerpt(encode("".join(lines)).decode(), limit)


def _patch(context: MechanismContext, path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
    name = one_line(path, 1000)
    yield f"--- {f'a/{name}' if old else '/dev/null'}\n+++ {f'b/{name}' if new else '/dev/null'}\n"
    if old and new and old.mode != new.mode:
        yield f"Its mode goes from {old.mode:o} to {new.mode:o}.\n"
    before, after = (context.store.content(entry) for entry in (old, new))
    if max(len(before), len(after)) > _MOST_BYTES_COMPARED:
        yield f"Too large to compare: it goes from {len(before):,} to {len(after):,} bytes.\n"
        return
    diff = Diff(before, after)
    if diff.is_binary:
        yield f"Binary: it goes from {len(before):,} to {len(after):,} bytes.\n"
    yield from diff.text()
