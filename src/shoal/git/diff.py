"""Differences between two texts, line by line. Only bytes are compared, so no attribute or driver has a say."""

from collections.abc import Iterator, Sequence

import pygit2
from pygit2.enums import DiffOption

from shoal.core.text import encode


class Diff:
    """The difference between two versions of a file. Unless `as_text`, binary files have no hunks."""

    def __init__(self, old: bytes, new: bytes, context: int = 3, as_text: bool = False) -> None:
        self._sides = old, new  # The patch points into these, and does not keep them alive.
        flag = DiffOption.FORCE_TEXT if as_text else DiffOption.NORMAL
        patch = pygit2.Patch.create_from(old, new, flag=flag, context_lines=context)
        self.hunks, self.is_binary = patch.hunks, patch.delta.is_binary
        _, self.added, self.removed = patch.line_stats

    def text(self) -> Iterator[str]:
        """The lines of the hunks, with their ends, as git writes them."""
        for hunk in self.hunks:
            yield f"@@ -{hunk.old_start},{hunk.old_lines} +{hunk.new_start},{hunk.new_lines} @@\n"
            for line in hunk.lines:
                # Any other origin marks git's remark on a missing last newline.
                yield (line.origin if line.origin in " +-" else "") + line.raw_content.decode(errors="replace")


def changed_runs(old: Sequence[str], new: list[str]) -> Iterator[tuple[int, int, list[str]]]:
    """For each run of changed lines, where it starts and ends in `old`, and what takes its place. Lines have ends."""
    before, after = ("".join(lines).encode(errors="surrogatepass") for lines in (old, new))
    for hunk in Diff(before, after, context=0, as_text=True).hunks:
        # Git counts from 1, but gives an empty range the line before it.
        start, first = hunk.old_start - bool(hunk.old_lines), hunk.new_start - bool(hunk.new_lines)
        yield start, start + hunk.old_lines, new[first : first + hunk.new_lines]


def diff_for_model(path: str, old: str, new: str) -> str:
    """A diff for a model to read. Each hunk is headed by its line in the new file."""
    rows = [f"--- {path}" + ("" if old or new else " (not text)")]
    diff = Diff(encode(old), encode(new), as_text=True)
    for hunk in diff.hunks:
        rows.append(f"@@ line {hunk.new_start or 1}")
        lines = (line for line in hunk.lines if line.origin in " +-")
        rows += (line.origin + line.raw_content.decode().rstrip("\r\n") for line in lines)
    return encode("\n".join(rows)).decode()


def unified(old: Sequence[str], new: Sequence[str], context: int = 3) -> list[str]:
    """The hunks between two lists of lines. Neither those lines nor the returned ones have ends."""
    before, after = (encode("".join(f"{line}\n" for line in lines)) for lines in (old, new))
    return [line.removesuffix("\n") for line in Diff(before, after, context, as_text=True).text()]
