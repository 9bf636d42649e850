"""Exchanging records with the user's repository and its remotes, by plain fetch and push. A ref only moves forward."""

import fcntl
import os
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from hashlib import sha1
from pathlib import Path

from shoal.core.errors import RunError, UsageError
from shoal.core.text import one_line
from shoal.git.command import GitError, git
from shoal.memory.graph import REFS, Graph, locked

_REFS_A_PUSH = 500
# Git then refuses a tree with a name such as `..`. The two faults that pass are harmless, and common in old history.
_CHECKED = ("fetch.fsckObjects=true", "fetch.fsck.zeroPaddedFilemode=ignore", "fetch.fsck.badFilemode=ignore")
_OBJECTS_ONLY = ("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")


@dataclass
class Exchange:
    """What one sync did."""

    received: list[str] = field(default_factory=list)
    """The refs that moved in the memory."""
    stored: list[str] = field(default_factory=list)
    """The refs that moved in the user's repository."""
    pushed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The refs that were left as they are, and why."""


def clone_writer(records: Path) -> str:
    """The name under which this clone publishes outside a run. No other clone has it, so their refs never clash."""
    Graph(records)
    # Kept with the refs: a name that outlived its ref would begin a second history.
    with (records / "shoal-writer").open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not file.seek(0, os.SEEK_END):
            file.write(secrets.token_hex(16).encode())
        file.seek(0)
        # A copy of the folder has the same token, but not the same file.
        facts = os.fstat(file.fileno())
        return "cli-" + sha1(b"%b %d %d" % (file.read(), facts.st_ino, facts.st_ctime_ns)).hexdigest()[:16]


def sync(records: Path, repository: Path, remote: str | None) -> Exchange:
    """Exchange records between `records`, the memory's git repository, the user's, and any `remote` of that."""
    if remote is not None and (not remote.strip() or remote.startswith("-")):
        raise UsageError(f'"{one_line(remote)}" is not the name or the URL of a remote.')
    exchange = Exchange()
    with locked(records.parent / "sync.lock"):
        theirs = _pull(repository, remote, exchange.skipped)[0] if remote else {}
        _, exchange.received = _pull(records, str(repository), exchange.skipped)
        ours, exchange.stored = _pull(repository, str(records), exchange.skipped)
        if remote:
            exchange.pushed = [ref for ref in ours if ref not in exchange.skipped and ours[ref] != theirs.get(ref)]
            for at in range(0, len(exchange.pushed), _REFS_A_PUSH):
                moves = [f"{ours[ref]}:{ref}" for ref in exchange.pushed[at : at + _REFS_A_PUSH]]
                _ask(repository, "push", "--quiet", "--no-follow-tags", "--recurse-submodules=no", remote, *moves)
    return exchange


def copy_objects(target: Path, source: str, names: Collection[str]) -> None:
    """Fetch these refs or ids, with all that they lead to. No ref moves."""
    if names:
        _ask(target, "fetch", *_OBJECTS_ONLY, "--stdin", source, stdin="".join(f"{name}\n" for name in names))


def _pull(target: Path, source: str, skipped: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """The refs of `source`, and those of `target` that moved.

    Git's own fetch would fail on every ref of which `source` has an older state.
    """
    theirs, ours, moves = _refs(target, source), _refs(target, str(target)), {}
    differing = {ref: oid for ref, oid in theirs.items() if oid != ours.get(ref)}
    copy_objects(target, source, differing)
    for ref, new in differing.items():
        old = ours.get(ref, "")
        if old and not _leads_to(target, old, new):
            if not _leads_to(target, new, old):
                skipped[ref] = "two places have different histories under this name"
        else:
            moves[ref] = f"update {ref} {new} {old or '0' * 40}\n"
    if moves:
        _ask(target, "update-ref", "--stdin", stdin="".join(moves.values()))
    return theirs, list(moves)


def _refs(folder: Path, place: str) -> dict[str, str]:
    rows = (line.split("\t") for line in _ask(folder, "ls-remote", "--refs", place, f"{REFS}*").split("\n") if line)
    return {ref: oid for oid, ref in rows if ref.startswith(REFS)}


def _leads_to(folder: Path, older: str, newer: str) -> bool:
    return not git(folder, "rev-list", "--max-count=1", older, f"^{newer}")


def _ask(folder: Path, command: str, *arguments: str, stdin: str = "") -> str:
    settings = [part for setting in _CHECKED for part in ("-c", setting)]
    try:
        return git(folder, *settings, command, *arguments, stdin=stdin.encode(errors="surrogateescape"))
    except GitError as error:
        raise RunError(error.message.replace("git -c", f"git {command}", 1), "No record was lost.") from error
