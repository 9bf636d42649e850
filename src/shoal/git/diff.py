"""A patch as text."""

from collections.abc import Iterator

import pygit2


def hunks_of(patch: pygit2.Patch) -> Iterator[str]:
    for hunk in patch.hunks:
        yield f"@@ -{hunk.old_start},{hunk.old_lines} +{hunk.new_start},{hunk.new_lines} @@\n"
        for line in hunk.lines:
            # Any other origin marks git's remark on a missing last newline.
            yield (line.origin if line.origin in " +-" else "") + line.raw_content.decode(errors="replace")
