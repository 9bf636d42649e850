"""Giving a build what it requires and the project's environment lacks, as after any isolated build.

The packages come from uv's cache, where that build left them, and setuptools also from Shoal's own environment.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import Distribution, PackageNotFoundError, PathDistribution, distribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from shoal.project.dependencies.installed import distributions


def copy_requirements(
    requires: Iterable[str], sites: Sequence[Path], target: Path, environ: Mapping[str, str]
) -> list[str]:
    """Copy the packages to `target`. Returns the requirements that were found nowhere."""
    python = re.search(r"python(\d)\.(\d+)", str(sites[0])) if sites else None
    version = f"{python[1]}.{python[2]}" if python else ""
    own = {name: PathDistribution(info) for site in sites for name, info in distributions(site).items()}
    waiting, seen, lacking = list(requires), set(), []
    while waiting:
        try:
            wanted = Requirement(str(waiting.pop()))
        except InvalidRequirement:
            continue
        name, facts = canonicalize_name(wanted.name), {"extra": ""} | ({"python_version": version} if version else {})
        if name in seen or (wanted.marker and not wanted.marker.evaluate(facts)):
            continue
        seen.add(name)
        if name in own and _fits(own[name], wanted, version):
            continue
        if fitting := [each for each in _copies(name, environ) if _fits(each, wanted, version)]:
            newest = max(fitting, key=lambda each: Version(each.version))
            _copy(newest, target)
            waiting += newest.requires or ()
        else:
            lacking.append(str(wanted))
    return lacking


def _copies(name: str, environ: Mapping[str, str]) -> Iterator[Distribution]:
    caches = Path(environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME", "/"), ".cache"))
    pattern = f"archive-v*/*/{name.replace('-', '_')}-*.dist-info"
    cache = Path(environ.get("UV_CACHE_DIR") or caches / "uv")
    for spelling in (pattern, pattern.replace(f"/{name[0]}", f"/{name[0].upper()}", 1)):
        yield from map(PathDistribution, cache.glob(spelling))
    if name == "setuptools":
        with suppress(PackageNotFoundError):
            yield distribution(name)


def _fits(found: Distribution, wanted: Requirement, python: str) -> bool:
    tags = re.findall(r"^Tag: \w+-(\w+)-", found.read_text("WHEEL") or "", re.MULTILINE)
    with suppress(InvalidVersion, InvalidRequirement, TypeError):
        runs_on = Requirement(f"python{found.metadata.json.get('requires_python', '')}").specifier
        has_abi = not tags or bool({"none", "abi3", f"cp{python.replace('.', '')}"}.intersection(tags))
        is_right = wanted.specifier.contains(Version(found.version), prereleases=True)
        return is_right and has_abi and (not python or runs_on.contains(f"{python}.99"))
    return False


def _copy(found: Distribution, target: Path) -> None:
    for file in found.files or ():
        parts = ("bin", *file.parts[2:]) if file.parts[0].endswith(".data") else file.parts
        if ".." not in parts and not file.is_absolute() and file.suffix != ".pyc":
            (copy := target.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(str(found.locate_file(file)), copy)
