import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pygit2

from shoal.git.attributes import Treatment
from shoal.git.command import GitError
from shoal.git.conventions import Conventions, Filter
from shoal.git.objects import BLOB, make_object
from shoal.git.pack import make_pack
from shoal.git.scratch import VARIABLES, Scratch, scratch_repository

_DRIVER = "shoal-users"
"""The one filter of a scratch repository, which calls the user's."""
_MOST_SAID = 400


class ConversionError(OSError):
    """A file cannot be converted. The text says why."""


class Converter:
    """Has the user's own git convert a batch of files that have the same attributes."""

    def __init__(
        self, conventions: Conventions, filters: Mapping[str, Filter], checkout: Path | None, scratch: Path
    ) -> None:
        self._conventions, self._filters, self._checkout, self._scratch = conventions, filters, checkout, scratch

    def check_out(self, treatment: Treatment, blobs: Mapping[str, bytes]) -> dict[str, bytes]:
        """The files that `git checkout` would write."""
        names = _names(treatment, blobs)
        with self._repository(treatment, is_storing=False) as (scratch, settings):
            _fill_index(scratch, {names[path]: data for path, data in blobs.items()}, settings)
            scratch.git("checkout-index", "--all", "--force", settings=settings)
            return {path: (scratch.files / name).read_bytes() for path, name in names.items()}

    def store(self, treatment: Treatment, files: Mapping[str, bytes], before: Mapping[str, bytes]) -> dict[str, bytes]:
        """The blobs that `git add` would make. Under `text=auto` that depends on those that they replace."""
        names = _names(treatment, files)
        with self._repository(treatment, is_storing=True) as (scratch, settings):
            _fill_index(scratch, {names[path]: before[path] for path in files if path in before}, settings)
            scratch.put({names[path]: data for path, data in files.items()})
            listing = b"".join(os.fsencode(name) + b"\0" for name in names.values())
            scratch.git("update-index", "--add", "-z", "--stdin", stdin=listing, settings=settings)
            rows = scratch.git("ls-files", "--stage", "-z", settings=settings).split("\0")
            oids = {row.partition("\t")[2]: row.split()[1] for row in rows if row}
            if len(oids) < len(names):
                raise ConversionError("git does not allow its name")
            objects = pygit2.Odb(str(scratch.git_folder / "objects"))
            return {path: objects.read(oids[name])[1] for path, name in names.items()}

    @contextmanager
    def _repository(self, treatment: Treatment, is_storing: bool) -> Iterator[tuple[Scratch, dict[str, str]]]:
        conventions, users = self._conventions, self._filters.get(treatment.filter)
        settings = {"core.autocrlf": conventions.autocrlf, "core.eol": conventions.eol, "core.safecrlf": "false"}
        commands = {step: self._in_checkout(step, each) for step, each in users.commands.items()} if users else {}
        settings |= {f"filter.{_DRIVER}.{step}": command for step, command in commands.items()}
        if users:
            # Where a filter that is not required fails, git would store the file as it is.
            is_required = users.is_required or (is_storing and commands.keys() != {"smudge"})
            settings[f"filter.{_DRIVER}.required"] = str(is_required)
        attributes = treatment._replace(filter_state=_DRIVER if users else "unspecified").spelt()
        try:
            with scratch_repository(self._scratch, os.fsencode(f"* {attributes}\n")) as scratch:
                yield scratch, settings
        except GitError as error:
            raise ConversionError(_cause(error, treatment, commands)) from None

    def _in_checkout(self, step: str, command: str) -> str:
        """The filter's command, run where the user's git would: it finds their keys and scripts, never an agent's."""
        folder = shlex.quote(str(self._checkout))
        folder = folder if step == "process" else folder.replace("%", "%%")
        # With no folder for hooks, Git LFS installs none.
        settings = "export GIT_CONFIG_PARAMETERS=\"'core.hooksPath=/dev/null'\""
        return f"unset {' '.join(VARIABLES)} GIT_INDEX_FILE; {settings}; cd {folder} || exit; {command}"


def _names(treatment: Treatment, files: Mapping[str, bytes]) -> dict[str, str]:
    """The name of each file in the scratch repository. Only a filter is told a file's path."""
    return {path: path if treatment.filter else str(number) for number, path in enumerate(files)}


def _fill_index(scratch: Scratch, blobs: Mapping[str, bytes], settings: Mapping[str, str]) -> None:
    if not blobs:
        return
    objects = {name: make_object(BLOB, data) for name, data in blobs.items()}
    pack = make_pack({each.digest: each for each in objects.values()}.values())
    scratch.git("index-pack", "--stdin", stdin=pack, settings={"core.fsync": "none"})
    rows = b"".join(os.fsencode(f"100644 {each.oid}\t{name}\0") for name, each in objects.items())
    scratch.git("update-index", "-z", "--index-info", stdin=rows, settings=settings)


def _cause(error: GitError, treatment: Treatment, commands: Mapping[str, str]) -> str:
    """What git and the filter said, less the filter's commands."""
    said = error.message.partition("/files: ")[2]
    for command in sorted(commands.values(), key=len, reverse=True):
        said = said.replace(command, _DRIVER)
    lines = [line for line in said.splitlines() if line.strip() and _DRIVER not in line]
    words = " ".join(lines)[:_MOST_SAID]
    if treatment.filter:
        return f"git's filter `{treatment.filter}` fails on it{words and ': '}{words}"
    return f"git cannot convert it from or to {treatment.encoding or 'its stored form'}: {words}"
