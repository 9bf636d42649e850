"""Whether the user's own environment has what a manifest asks for. Only metadata is read, and nothing is run."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from shoal.project.files import folders_upwards

_COMPARISON = re.compile(r"(\^|~|[<>]=?|==?)?\s*v?(\d+(?:\.\d+){0,2})(?:\.[xX*])*")


def site_folders(root: Path, folder: str, environ: Mapping[str, str]) -> list[Path]:
    """The site-packages of the Python that commands in `folder` get."""
    prefixes = [above / name for above in folders_upwards(root, folder) for name in (".venv", "venv")]
    pythons = (shutil.which(name, path=environ.get("PATH", os.defpath)) for name in ("python", "python3"))
    prefixes += [Path(found).parent.parent for found in pythons if found]
    return next(filter(None, (sorted(each.glob("lib/python*/site-packages")) for each in prefixes)), [])


def distributions(site: Path) -> dict[str, Path]:
    """The .dist-info folders, by the packages' names."""
    return {canonicalize_name(each.name.partition("-")[0]): each for each in sorted(site.glob("*.dist-info"))}


def version_installed(root: Path, folder: str, ecosystem: str, name: str, environ: Mapping[str, str]) -> str:
    """The installed version of a package. Empty if there is none to be seen."""
    if ecosystem == "python":
        found = (distributions(site).get(name) for site in site_folders(root, folder, environ))
        return next((each.stem.partition("-")[2] for each in found if each), "")
    for above in folders_upwards(root, folder) if ecosystem == "node" and ".." not in name else ():
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads((above / f"node_modules/{name}/package.json").read_bytes())["version"])
    return ""


def satisfies(version: str, ecosystem: str, wanted: str) -> bool | None:
    """Whether `version` is in the range `wanted`. None if that is no range of versions, as a git address is not."""
    if wanted in ("*", version):
        return True
    with suppress(ValueError):
        if ecosystem == "python" and not wanted[:1].isdigit() and not (asked := Requirement(f"x{wanted}")).url:
            return asked.specifier.contains(version, prereleases=True)
    with suppress(ValueError):
        return any(_range(each).contains(version, prereleases=True) for each in wanted.split("||"))
    return None


def _range(text: str) -> SpecifierSet:
    """One of npm's or Poetry's ranges, as specifiers. Raises ValueError."""
    if _COMPARISON.sub("", text).strip(" ,"):
        raise ValueError(text)
    bounds = []
    for sign, version in _COMPARISON.findall(text):
        parts = [int(each) for each in version.split(".")]
        if sign.startswith(("<", ">")):
            bounds.append(f"{sign}{version}")
            continue
        first_nonzero = next((place for place, part in enumerate(parts, 1) if part), len(parts))
        fixed = parts[: {"^": first_nonzero, "~": 2}.get(sign, 3)]
        bounds += [f">={version}", f"=={'.'.join(map(str, fixed))}.*"]
    return SpecifierSet(",".join(bounds))
