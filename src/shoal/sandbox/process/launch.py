"""Starting one program with given arguments, descriptors and variables: by a script of bash's builtins, or here."""

import fcntl
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from shoal.sandbox.mounts.paths import closed_after

FIRST_RESERVED = 250
"""A program can be given descriptors below this number."""
_SAVED_STDERR = FIRST_RESERVED + 1
_FIRST_PARKED = 256


def word(text: str | os.PathLike[str]) -> str:
    """`text` quoted for bash, with bytes that are not UTF-8 intact."""
    escaped = re.sub(rb"[^\w ./=:,+-]", lambda found: b"\\x%02x" % found[0][0], os.fsencode(text))
    return f"$'{escaped.decode()}'"


def words(texts: Iterable[str]) -> str:
    return " ".join(map(word, texts))


def parked(descriptor: int, closing: ExitStack) -> int:
    """Move a descriptor to a number that no redirection of `launch` will overwrite."""
    with closed_after(descriptor):
        return closing.enter_context(closed_after(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_PARKED)))


def launch(program: str, descriptors: Mapping[int, int], folder: str, umask: int, env: Mapping[str, str]) -> str:
    """The script. `program` follows `exec`, and `descriptors` has a parked one for each number that it is to have."""
    # One at a time, since bash keeps spare copies from number 10 up while it redirects.
    moves = [f"exec {number}<&{source}; exec {source}<&-" for number, source in descriptors.items()]
    moves += [f"exec {number}<&-" for number in (0, 1) if number not in descriptors]
    exports = [f"export {word(f'{name}={value}')}" for name, value in env.items()]
    # The middle shell keeps bash's own remarks, such as "Aborted", out of the program's stderr.
    run = f"( (exec {program} 2>&{_SAVED_STDERR} {_SAVED_STDERR}>&-); exit ) {_SAVED_STDERR}>&2 2>/dev/null"
    enter = f"cd -- {word(folder)} || exit 126"
    return "\n".join([*moves, enter, "unset OLDPWD", f"umask {umask:o}", *exports, run, "exit"])


def captured(
    argv: Sequence[str | Path], env: Mapping[str, str], timeout: float, keep: Sequence[int] = ()
) -> subprocess.CompletedProcess[bytes]:
    """Run a program of the host's with no input, and capture what it prints."""
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=timeout, pass_fds=keep)
