import tomllib
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from pathlib import Path

import tomli_w

from shoal.config.loading.user_files import read_text
from shoal.config.loading.validation import Table
from shoal.core.errors import UsageError
from shoal.core.text import encode
from shoal.judge.cases.differential import SUFFIXES
from shoal.judge.cases.differential_file import DifferentialCase, read_cases

_MEGABYTES = 16
MOST_CASES = 20_000


class CaseFiles:
    """The user's files of differential cases, which are shared out between visible and hidden."""

    def __init__(self, places: Sequence[Path], normalisers: frozenset[str]) -> None:
        self.sources: dict[str, Path] = {}
        self.cases: dict[str, DifferentialCase] = {}
        self._tables: dict[str, Table] = {}
        for name, path in (each for place in places for each in _files_at(place)):
            if self.sources.setdefault(name, path).resolve() != path.resolve():
                raise UsageError(f"Two files of cases are named {name}.", "Rename one, or name a folder with both.")
            text = read_text(path, _MEGABYTES)
            self.cases |= read_cases(name, text.encode(), normalisers)
            self._tables[name] = {key.strip().lower(): value for key, value in tomllib.loads(text).items()}
            if len(self.cases) > MOST_CASES:
                raise UsageError(f"There are more than the limit of {MOST_CASES:,} cases.")

    def repeats(self) -> dict[str, str]:
        """Each case that has the inputs of an earlier one, with that one. If visible, it would give the other away."""
        firsts: dict[object, str] = {}
        found = {}
        for name, case in self.cases.items():
            given = case.inputs
            key = tuple(given.arguments), given.stdin, frozenset(given.files.items()), frozenset(given.env.items())
            if firsts.setdefault(key, name) != name:
                found[name] = firsts[key]
        return found

    def write(self, names: Collection[str], folder: Path) -> None:
        """Write the same files with only these cases. Comments are lost, as they may speak of the others."""
        wanted = set(names)
        for file, table in self._tables.items():
            if kept := {name: case for name, case in table["case"].items() if f"{file}::{name}" in wanted}:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_bytes(tomli_w.dumps(table | {"case": kept}).encode())


def split(names: Collection[str], share: float, seed: int) -> tuple[list[str], list[str]]:
    """The visible names and the hidden, of which there is at least one. Neither order nor Python's version matters."""
    drawn = sorted(names, key=lambda name: sha256(encode(f"{seed}/{name}")).digest())
    count = min(len(drawn) - 1, max(1, round(share * len(drawn)))) if share else 0
    return sorted(drawn[:count]), sorted(drawn[count:])


def _files_at(place: Path) -> Iterator[tuple[str, Path]]:
    if not place.exists():
        raise UsageError(f"{place} does not exist.", "Give --cases a file of cases, or a folder of them.")
    top, paths = (place, sorted(place.rglob("*"))) if place.is_dir() else (place.parent, [place])
    if not (found := [path for path in paths if path.is_file() and path.name.lower().endswith(SUFFIXES)]):
        raise UsageError(
            f"There is no file of cases at {place}.", "Their names end in .toml: see docs/guides/reference-program.md."
        )
    return ((str(path.relative_to(top)), path) for path in found)
