"""The virtual environment in which the user runs a Python project's tests, and how the project is installed there."""

import base64
import hashlib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from shoal.project.files import folders_upwards, read_text

_SOURCE_FOLDERS = ("src", "", "lib", "python")


def project_venv(root: Path, subfolder: str, environ: Mapping[str, str]) -> Path | None:
    """The nearest one in the checkout, or else the one that uv or Poetry keeps for it elsewhere."""
    folders = folders_upwards(root, subfolder)
    venvs = [folder / name for folder in folders for name in (".venv", "venv")]
    if os.path.isabs(chosen := environ.get("UV_PROJECT_ENVIRONMENT", "")):
        venvs.append(Path(chosen))
    for folder in folders:
        if os.path.isfile(folder / "pyproject.toml"):
            venvs += _poetry_venvs(folder, environ)
    return next((venv for venv in venvs if os.path.isfile(venv / "pyvenv.cfg")), None)


def _poetry_venvs(project: Path, environ: Mapping[str, str]) -> list[Path]:
    """Poetry's venvs, the one in use first. Only the user's settings count: a repository must not choose the folder."""
    home = Path(environ.get("HOME", os.devnull))
    own = environ.get("POETRY_CONFIG_DIR") or Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pypoetry")
    with suppress(OSError, ValueError, TypeError, AttributeError):
        settings = tomllib.loads(read_text(Path(own, "config.toml")))
        usual = Path(environ.get("XDG_CACHE_HOME") or home / ".cache", "pypoetry")
        cache = environ.get("POETRY_CACHE_DIR") or settings.get("cache-dir") or str(usual)
        place = environ.get("POETRY_VIRTUALENVS_PATH") or settings.get("virtualenvs", {}).get("path")
        folder = Path((place or "{cache-dir}/virtualenvs").replace("{cache-dir}", cache)).expanduser()
        # Poetry names a venv after the project, a hash of its path, and the version of Python.
        mark = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project.resolve())).digest()).decode()[:8]
        chosen = tomllib.loads(read_text(folder / "envs.toml"))
        in_use = {f"{name}-py{each.get('minor')}" for name, each in chosen.items()}
        return sorted(folder.glob(f"*-{mark}-py*"), key=lambda venv: (venv.name not in in_use, -venv.stat().st_mtime))
    return []


def sources_of_copies(venv: Path, root: Path) -> list[Path]:
    """The folders of the checkout whose packages `venv` has as copies, which would not follow an edit."""
    found = (folder for info in venv.glob("lib/python*/site-packages/*.dist-info") for folder in _sources(info, root))
    return sorted(set(found))


def _sources(info: Path, root: Path) -> Iterator[Path]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        origin = json.loads(read_text(info / "direct_url.json"))
        project = Path(os.path.realpath(unquote(urlsplit(origin["url"]).path)))
        if origin["dir_info"].get("editable") or not project.is_relative_to(root):
            return
        modules = [line.partition(",")[0] for line in read_text(info / "RECORD").splitlines() if ".py," in line]
        for folder in (project / name for name in _SOURCE_FOLDERS):
            if any(os.path.isfile(folder / module) for module in modules if not module.startswith(("..", "/"))):
                yield folder
                return
