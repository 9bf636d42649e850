"""What the scripts beside this one share. They run in a sandbox, under the project's Python, which may be 3.8."""

from __future__ import annotations

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path


def run(*argv: str | Path) -> None:
    """End this script if the command fails."""
    if not shutil.which(str(argv[0])):
        sys.exit(f"{argv[0]}: command not found")
    if code := subprocess.call(argv):
        sys.exit(code)


def succeeds(*argv: str | Path) -> bool:
    return not subprocess.call(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def pip(python: str | Path, action: str, *arguments: str | Path) -> None:
    """In the environment of `python`, which lacks pip if uv made it."""
    if not succeeds(python, "-c", "import pip"):
        if shutil.which("uv"):
            run("uv", "pip", action, "--quiet", "--python", python, *arguments)
            return
        run(python, "-m", "ensurepip")
    run(python, "-m", "pip", action, "--quiet", *(["--yes"] if action == "uninstall" else []), *arguments)


def write_programs(sites: list[str], folder: Path, python: str | Path) -> None:
    """Make the commands of the packages in `sites` run under `python`."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry in (entry for found in metadata.distributions(path=sites) for entry in found.entry_points):
        if entry.group == "console_scripts" and "/" not in entry.name and not (file := folder / entry.name).exists():
            module, _, function = entry.value.partition("[")[0].replace(" ", "").partition(":")
            call = f"from {module} import {function.partition('.')[0]}\nsys.exit({function}())\n"
            # The first two lines are for sh, since the path of a Python may hold spaces.
            file.write_text(f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\nimport sys\n{call}")
            file.chmod(0o755)
