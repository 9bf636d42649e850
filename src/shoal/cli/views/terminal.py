"""Writing to the terminal. All text passes through `printable`, and a reader that has left ends nothing."""

import errno
import io
import json
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from shoal.core.text import printable


class OutputStream(io.TextIOBase):
    """A standard stream that goes quiet once nobody reads it."""

    def __init__(self, stream: TextIO | None, *, essential: bool = False) -> None:
        """An `essential` stream still raises for trouble such as a full disk."""
        self._stream = stream
        self._essential = essential
        self._charset = stream.encoding if stream else "utf-8"

    @property
    def gone(self) -> bool:
        return self._stream is None

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        if self._stream is None:
            return len(text)
        try:
            self._stream.write(text.encode(self._charset, "replace").decode(self._charset))
            self._stream.flush()
        except OSError as error:
            # Later writes, such as a library's or the interpreter's own at exit, must not fail in turn.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            self._stream = None
            if self._essential and error.errno not in (errno.EPIPE, errno.EIO):
                raise
        return len(text)


def show(lines: Iterable[str]) -> None:
    """Print a command's result."""
    output = OutputStream(sys.stdout, essential=True)
    for line in lines:
        output.write(printable(line) + "\n")
        if output.gone:
            return


def show_json(value: object) -> None:
    show([json.dumps(value, indent=2)])


def show_result(lines: Iterable[str], facts: object, as_json: bool, *, keep_lines: bool = False) -> None:
    """Print `lines`, or with `as_json` the `facts`. With `keep_lines`, the lines then go to stderr."""
    if not as_json:
        show(lines)
        return
    if keep_lines:
        tell(*lines)
    show_json(facts)


def tell(*lines: str) -> None:
    """Print progress or an error."""
    OutputStream(sys.stderr).write("".join(printable(line) + "\n" for line in lines))
