"""Whether a run's checkouts fit on its disk."""

import os
from pathlib import Path

from pydantic import ByteSize

from shoal.core.errors import UsageError
from shoal.core.text import counted
from shoal.git.command import git

_INDEX_ROW = 100


def require_space(folder: Path, repository: Path, commit: str, agents: int, others: int) -> None:
    """Raise unless `folder` has room for a checkout of `commit` for each of `agents`, and for `others` more."""
    disk = os.statvfs(folder)
    rows = git(repository, "ls-tree", "-r", "-t", "-l", "-z", commit).split("\0")
    sizes = [row.split(maxsplit=4)[3] for row in rows if row]
    # A folder, whose size is "-", takes one block.
    blocks = sum(-(-int(size) // disk.f_frsize) if size.isdigit() else 1 for size in sizes)
    each = blocks * disk.f_frsize + _INDEX_ROW * len(sizes)
    free, copies = disk.f_bavail * disk.f_frsize, agents + others
    if copies * each > free:
        lack, fitting = f"{_size(copies * each)}, and {folder} has {_size(free)} free", free // each
    elif disk.f_files and copies * len(sizes) > disk.f_favail:  # Some file systems do not count inodes.
        lack, fitting = f"{copies * len(sizes):,} inodes, and {folder} has {disk.f_favail:,} free", copies
    else:
        return
    if disk.f_files:
        fitting = min(fitting, disk.f_favail // len(sizes))
    remedy = "Free some space, or point SHOAL_HOME at a larger disk."
    if fitting > others:
        remedy += f" Or run at most {fitting - others:,} at once with --agents, or add --set workspaces=overlay."
    raise UsageError(f"The run would not fit the disk: {counted(copies, 'checkout')} would take {lack}.", remedy)


def _size(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")
