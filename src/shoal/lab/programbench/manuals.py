"""The documentation that agents get: the user's files, or else what the program and `man` say."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.lab.programbench.screening import NOT_STARTED, Original
from shoal.workspace.case_runner import Inputs

_MEGABYTES, _MOST_FILES = 100, 10_000
_MAN_SECONDS = 60


def named_docs(places: Sequence[Path], secrets: Iterable[Path]) -> dict[str, bytes]:
    """The contents of the user's docs, by their paths below docs/. None may be a copy of one of `secrets`."""
    paths: dict[str, Path] = {}
    for place in places:
        top, found = (place, place.rglob("*")) if place.is_dir() else (place.parent, iter([place]))
        is_empty = True
        for path in (path for path in found if path.is_file() and ".git" not in path.relative_to(top).parts):
            name, is_empty = str(path.relative_to(top)), False
            if not paths.setdefault(name, path).samefile(path):
                raise UsageError(f"Two of the docs are named {name}.", "Rename one, or name a folder with both.")
            if len(paths) > _MOST_FILES:
                raise UsageError(f"The docs have more than the limit of {_MOST_FILES:,} files.")
        if is_empty:
            raise UsageError(f"There is no file at {place}.", "Give --docs a file, or a folder of them.")
    if sum(path.stat().st_size for path in paths.values()) > _MEGABYTES * 10**6:
        raise UsageError(f"The docs are larger than the limit of {_MEGABYTES} MB.")
    docs = {name: path.read_bytes() for name, path in paths.items()}
    names = {data: name for name, data in docs.items()}
    for secret in secrets:
        if shown := names.get(secret.read_bytes()):
            raise UsageError(f"The docs would show agents {secret}, as {shown}.", "Keep it out of --docs.")
    return docs


async def own_docs(original: Original, environ: Mapping[str, str]) -> dict[str, bytes]:
    seen = await original.observe(Inputs(["--help"], b"", {}, {}))
    usage = b"" if seen.problem or seen.code in NOT_STARTED else seen.stdout + seen.stderr
    found = {"help.txt": usage, "man.txt": _man_page(original, environ)}
    if not (docs := {name: text for name, text in found.items() if text.strip()}):
        raise UsageError(
            f"{original.reference.name} prints nothing for --help in the sandbox, and has no man page.",
            "Name its documentation with --docs.",
        )
    return docs


def _man_page(original: Original, environ: Mapping[str, str]) -> bytes:
    name, path = original.reference.name, environ.get("PATH", os.defpath)
    man, installed = shutil.which("man", path=path), shutil.which(name, path=path)
    if not man or not installed or Path(installed).resolve() not in original.reference.hidden:
        return b""  # A page of that name would be about another program.
    env = {key: environ[key] for key in ("HOME", "MANPATH") if key in environ}
    env |= {"PATH": path, "MANWIDTH": "100", "LC_ALL": "C"}

    def ask(*options: str) -> bytes:
        command = [man, "-S", "1:8:6", *options, "--", name]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=_MAN_SECONDS)
        except subprocess.TimeoutExpired:
            return b""
        return b"" if done.returncode else done.stdout

    # On a system without pages, `man` may be a script that only says so, and succeeds.
    return ask() if os.path.isfile(ask("-w").partition(b"\n")[0]) else b""
