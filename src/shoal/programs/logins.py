import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.work import FILE
from shoal.sandbox.mounts import paths


class LoginCopies:
    """Copies of a login's files for one session, so that no program can write the user's own."""

    def __init__(self, scratch: Path, environ: Mapping[str, str]) -> None:
        """`scratch` holds each owner's scratch folder."""
        self._scratch, self._environ = scratch, environ
        self._list = scratch / ".lent"
        """The list of copies. No command sees it, and it outlasts a session that is killed."""

    def variables(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._environ[name] for name in names if name in self._environ}

    def copy(self, names: Iterable[str], home: str) -> None:
        """Copy the files `names`, which are below the user's home, to `home`, which is below `scratch`."""
        for name in names:
            source, target = Path(self._environ.get("HOME", "/"), name), f"{home}/{name}"
            try:
                data, written = source.read_bytes(), source.stat().st_mtime_ns
            except FileNotFoundError:
                continue
            except OSError as error:
                raise UsageError(f"{source} cannot be lent: {error.strerror}.", "login_files takes files.") from None
            if written > self._written(target):  # A later one holds a token that the program has refreshed.
                self._scratch.mkdir(parents=True, exist_ok=True)
                with self._list.open("ab") as listing:
                    listing.write(os.fsencode(target) + b"\0")
                self._place(target, data, written)

    def remove_all(self) -> None:
        with suppress(FileNotFoundError):
            for target in set(self._list.read_bytes().split(b"\0")):
                with suppress(OSError), paths.parent_of(self._scratch, os.fsdecode(target)) as (folder, name):
                    os.unlink(name, dir_fd=folder)
            self._list.unlink()

    def _written(self, target: str) -> int:
        with suppress(OSError), paths.parent_of(self._scratch, target) as (folder, name):
            return os.lstat(name, dir_fd=folder).st_mtime_ns
        return -1

    def _place(self, target: str, data: bytes, written: int) -> None:
        with suppress(OSError):  # The agent has locked its own home, and does without.
            paths.place(self._scratch, target, FILE, b"")
            with paths.parent_of(self._scratch, target) as (folder, name):
                descriptor = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with open(descriptor, "wb", 0) as file:
                os.fchmod(descriptor, 0o600)
                file.write(data)
                os.utime(descriptor, ns=(written, written))
