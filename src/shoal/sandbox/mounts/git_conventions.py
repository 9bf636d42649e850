"""What makes git in a sandbox convert files as the user's git does, though none of their filters is there."""

import os
from collections.abc import Mapping

from shoal.git.conversion import Conversion

FILTERED = ".git/info/filtered"
# It stands in for every clean filter. A file that Shoal wrote gives its blob again, and any other passes unchanged.
# Git puts the path for %f, and % for %%.
_CLEAN = (
    'clear="${TMPDIR:-/tmp}/shoal-clean.$$"; cat >"$clear" || exit; id=$(git hash-object --no-filters "$clear"); '
    f'{{ row=$(grep -aF -m1 -e " $id "%f "$(git rev-parse --git-common-dir){FILTERED.removeprefix(".git")}") && '
    'git cat-file blob "${row%%%% *}" || cat "$clear"; } 2>/dev/null; rm -f "$clear"'
)


def config_for(conversion: Conversion) -> str:
    """The text to append to a workspace's git config."""
    conventions = conversion.conventions
    text = f"[core]\nautocrlf = {conventions.autocrlf}\neol = {conventions.eol}\nsafecrlf = false\n"
    if conventions.user_attributes:
        text += "attributesFile = .git/info/user-attributes\n"
    return text + "".join(f"[filter {_quoted(name)}]\nclean = {_quoted(_CLEAN)}\n" for name in conversion.filters)


def attribute_files(conversion: Conversion) -> dict[str, str]:
    """The files of attributes, by their paths in .git."""
    conventions = conversion.conventions
    files = {"info/user-attributes": conventions.user_attributes, "info/attributes": conventions.repository_attributes}
    return {name: os.fsdecode(text) for name, text in files.items() if text}


def filtered_table(rows: Mapping[str, tuple[str, str]]) -> bytes:
    """The table of filtered files. `rows` has the id of each path's blob, and the id that its clear text would have."""
    return b"".join(os.fsencode(f"{stored} {clear} {path}\n") for path, (stored, clear) in sorted(rows.items()))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
