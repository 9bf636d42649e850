"""Which of the known agent programs are installed, and whether Shoal has been tested with their versions."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from shoal.config.schema.programs import ProgramConfig, locate_program
from shoal.core.text import listed
from shoal.programs.drivers.program import KNOWN

_SECONDS = 10


class Installed(NamedTuple):
    """One line about an agent program."""

    is_tested: bool
    text: str


def installed_programs(configured: Mapping[str, ProgramConfig], environ: Mapping[str, str]) -> list[Installed]:
    path, commands = environ.get("PATH", os.defpath), {}
    for name, driver in KNOWN.items():
        first, *rest = configured.get(name, ProgramConfig()).command or driver.command
        if found := locate_program(first, environ):
            commands[name] = [found, *rest]
    with ThreadPoolExecutor(len(KNOWN)) as threads:
        versions = threads.map(lambda command: _version(command, path), commands.values())
        lines = [_described(name, version) for name, version in zip(commands, versions, strict=True)]
    missing = [name for name in KNOWN if name not in commands]
    return [*lines, Installed(False, f"not installed: {listed(missing)}")] if missing else lines


def _described(name: str, version: str) -> Installed:
    tested = KNOWN[name].tested
    if version in tested:
        return Installed(True, f"{name} {version}, a tested version")
    found = f"{name} {version} is untested" if version else f"{name} is installed, but did not give its version"
    return Installed(False, f"{found}; Shoal is tested with {listed(tested)}")


def _version(command: list[str], path: str) -> str:
    """The program's version, asked away from the repository and with none of the user's keys, logins or settings."""
    with suppress(OSError), TemporaryDirectory(ignore_cleanup_errors=True) as home, TemporaryFile() as output:
        with subprocess.Popen(
            [*command, "--version"],
            cwd=home,
            env={"PATH": path, "HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                process.wait(_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        if process.returncode == 0 and (found := re.search(rb"\d+\.\d+\.\d+(-[\w.]+)?", output.read(1000))):
            return found[0].decode()
    return ""
