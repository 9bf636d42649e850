"""What a workspace shows of a command's output, and of an error on its files."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shoal.core.errors import ToolError
from shoal.core.text import file_excerpt


@contextmanager
def as_tool_error(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ToolError(f"Cannot {verb} {path!r}: {error}.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        linked = error.errno in (errno.ELOOP, errno.ENOTDIR)
        cause = "part of the path is a symlink or a file; give the real path" if linked else error.strerror or error
        raise ToolError(f"Cannot {verb} {path}: {cause}.") from error


def read_output(log: Path, limit: int, seen: str) -> str:
    with log.open("rb") as file:
        return file_excerpt(file, limit, seen)


def take_output(log: Path, limit: int, seen: str) -> str:
    """A command's output. The file stays only if there was too much to show."""
    text = read_output(log, limit, seen)
    if log.stat().st_size <= limit:
        log.unlink()
    return text
