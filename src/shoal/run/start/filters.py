"""Making sure, before anything is spent, that workspaces can have the files that the user's git filters give."""

import shlex
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.git.command import git
from shoal.git.conventions import ATTRIBUTES
from shoal.git.conversion import Conversion
from shoal.git.converter import ConversionError
from shoal.git.tree import Tree


def refuse_filters_on_a_cluster(conversion: Conversion, start: Tree) -> None:
    if not conversion.filters:
        return
    treatments = conversion.treatments(start.file, dict(start.walk()))
    if filtered := {path: each.filter for path, each in treatments.items() if each.filter in conversion.filters}:
        raise UsageError(
            f"Git's filter {_named(filtered)} gives you {listed(filtered, 3)}, and a cluster's nodes have neither "
            "your filters nor their keys and objects.",
            "Leave out --ray.",
        )


def require_committed_filters(conversion: Conversion, checkout: Path) -> None:
    """Refuse uncommitted filters, since a file that the user's `git add` would encrypt could land in clear text."""
    only_attributes = "--untracked-files=all", "--no-renames", "--ignore-submodules", "--", f":(glob)**/{ATTRIBUTES}"
    for row in filter(None, git(checkout, "status", "--porcelain", "-z", *only_attributes).split("\0")):
        path = row[3:]
        text = (checkout / path).read_bytes() if (checkout / path).is_file() else b""
        if b"filter=" in text and not conversion.attributes.keeps_filters(path, text):
            raise UsageError(
                f"Your uncommitted {one_line(path)} names git filters, and the starting commit has others or none.",
                f"Commit it, or add --include {shlex.quote(one_line(path))}.",
            )


def examine_filters(conversion: Conversion, start: Tree) -> list[str]:
    """Raises UsageError if a filter fails on the starting commit. Returns what the user should know."""
    if not conversion.attributes.filter_names:
        return []
    files, notes = dict(start.walk()), []
    treatments = {path: each for path, each in conversion.treatments(start.file, files).items() if each.filter}
    in_lfs = set(conversion.in_lfs(treatments))
    try:
        for _ in conversion.checked_out({path: treatments[path] for path in treatments.keys() - in_lfs}, files):
            pass
    except ConversionError as error:
        raise UsageError(
            f"A file of the starting commit cannot be checked out: {one_line(str(error), 500)}",
            "Mend or unlock that filter, so that `git checkout` works in your repository.",
        ) from error
    if undefined := {path: each.filter for path, each in treatments.items() if each.filter not in conversion.filters}:
        notes.append(
            f"Your git config does not define the filter {_named(undefined)}, so agents see {listed(undefined, 3)} as "
            "stored, and can neither change nor add such files. Set it up, as with `git lfs install` or "
            "`git-crypt unlock`; or, to store them as they are, run `git config filter.NAME.clean cat`."
        )
    if lacking := conversion.lacking_lfs_objects(treatments, files):
        notes.append(
            f"Git LFS has not downloaded {listed(lacking, 3)}, so agents and checks see pointers there. "
            "`git lfs pull` gets them."
        )
    return notes


def _named(filters: dict[str, str]) -> str:
    return listed(f"`{one_line(name)}`" for name in sorted(set(filters.values())))
