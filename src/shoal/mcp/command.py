import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from shoal.core.errors import UsageError
from shoal.core.text import printable

_POLL_SECONDS = 0.05
_ERROR_CHARACTERS = 2000


class ShoalProcess:
    """The `shoal` command, in a process that does not end with the server."""

    def __init__(
        self,
        verb: Sequence[str],
        flags: Sequence[str],
        values: Sequence[str],
        env: Mapping[str, str],
        stdout: BinaryIO | None = None,
    ) -> None:
        """Each flag is one word, `--name=value`, and `values` follow `--`, so no value is read as a flag.

        `stdout` is a named file. It is opened again for reading, so a lock on it stays the command's alone.
        """
        # -P keeps the working folder, which the caller can write, from supplying modules.
        words = [sys.executable, "-P", "-m", "shoal", *verb, "--json", *flags, "--", *values]
        if any("\0" in word for word in words):
            raise UsageError("A value holds a zero byte.", "Take it out.")
        # Files and not pipes, which would break when the editor closes.
        self._out = open(stdout.name, "rb") if stdout else TemporaryFile()  # noqa: SIM115
        self._err = TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=stdout or self._out,
            stderr=self._err,
            env=env,
            start_new_session=True,
        )
        self.answer: dict[str, Any] | None = None
        self.error = ""

    def has_ended(self) -> bool:
        if self._process.poll() is not None and not self._out.closed:
            with self._out, self._err:
                self._out.seek(0)
                self._err.seek(0)
                try:
                    self.answer = json.load(self._out)
                except ValueError:
                    said = printable(self._err.read().decode(errors="replace")).strip()[-_ERROR_CHARACTERS:]
                    self.error = said or f"shoal ended with exit code {self._process.returncode}."
        return self._out.closed

    async def result(self, seconds: float) -> dict[str, Any] | None:
        """The object that it printed, or None if it is still at work."""
        deadline = time.monotonic() + seconds
        while not self.has_ended() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if self.error:
            raise UsageError(self.error)
        return self.answer
