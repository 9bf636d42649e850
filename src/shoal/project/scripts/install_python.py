"""Installs what the Python project in the working folder requires into its virtual environment.

The arguments are the file of plans, and the folder's key in it.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import site
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from python_tools import pip, run, succeeds, write_programs  # type: ignore[import-not-found]

_LISTS = re.compile(r"(^|/)((.*[-_])?requirements[^/]*|requirements/[^/]*)\.(txt|in)$")
_USUAL_LISTS = re.compile(r"(tests?/|(dev|tests?)[-_])?requirements([-_/](base|dev|tests?|testing))?\.txt")
_DATA = re.compile(r"(^|/)(_*fixtures?_*|test[-_]?data|node_modules|\.?venv)/|(^|/)tests?/(?!requirements)")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def main(plan: dict[str, Any]) -> None:
    listing = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"]).split(b"\0")
    paths = sorted({os.fsdecode(each) for each in listing if os.path.isfile(each)})
    lists = [path for path in paths if _LISTS.search(path) and not _DATA.search(path)]
    if not lists and not any(map(os.path.exists, _PROJECT_FILES)) and not plan["names"]:
        return
    venv, settings = Path(plan["venv"]).absolute(), _settings()
    python, is_new = venv / "bin/python", not (venv / "pyvenv.cfg").exists()
    os.environ.update(VIRTUAL_ENV=str(venv), UV_PROJECT_ENVIRONMENT=str(venv))
    os.environ["PATH"] = f"{venv}/bin:{os.environ['PATH']}"
    if not is_new:
        _remove_dropped(python, plan["names"], [path for path in paths if path.endswith(_PROJECT_FILES)] + lists)
    extras = [name for name in settings.get("project", {}).get("optional-dependencies", {}) if name in plan["wanted"]]
    groups = [name for name in settings.get("dependency-groups", {}) if name in plan["wanted"]]
    more: list[str] = []
    if "project" in settings and (Path("uv.lock").exists() or "uv run" in plan["check"]):
        options = [f"--extra={name}" for name in extras] + [f"--group={name}" for name in groups]
        options += [f"--reinstall-package={settings['project']['name']}"] if plan["compiles"] else []
        members = ["--all-packages"] if "workspace" in settings.get("tool", {}).get("uv", {}) else []
        run("uv", "sync", "--quiet", "--inexact", *members, *options)
    elif Path("poetry.lock").exists() or "dependencies" in settings.get("tool", {}).get("poetry", {}):
        _make_environment(venv, sees_outer=False)
        _poetry(extras)
    else:
        _make_environment(venv, sees_outer=True)
        more = _for_pip(settings, plan, is_new, groups)
    for path in lists:
        if _USUAL_LISTS.fullmatch(path) or Path(path).read_bytes().decode("latin-1") != plan["files"].get(path):
            more += ["-r", path]
    if more:
        pip(python, "install", *more)
    # What is new in an extra or a group that is not installed must exist too.
    known = set(map(_key, plan["known"]))
    new = [line for line in _all_declared(settings, venv) if _key(line) not in known]
    if "pytest" in plan["check"] and not succeeds(python, "-c", "import pytest"):
        new.append("pytest")
    if new:
        pip(python, "install", *new)


def _settings() -> dict[str, Any]:
    if not Path("pyproject.toml").exists():
        return {}
    for name in ("tomllib", "tomli", "pip._vendor.tomli", "setuptools._vendor.tomli"):
        with suppress(ImportError):
            return dict(importlib.import_module(name).loads(Path("pyproject.toml").read_text("utf-8")))
    run(sys.executable, "-m", "ensurepip")
    importlib.invalidate_caches()
    return dict(importlib.import_module("pip._vendor.tomli").loads(Path("pyproject.toml").read_text("utf-8")))


def _make_environment(venv: Path, sees_outer: bool) -> None:
    """With `sees_outer`, it lies over this Python's packages, among which may be some that no manifest names."""
    if (venv / "pyvenv.cfg").exists():
        return
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    if sees_outer:
        outer = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
        lines = "".join(f"import site; site.addsitedir({each!r})\n" for each in outer)
        (next(venv.glob("lib/*/site-packages")) / "~outer.pth").write_text(lines)
        write_programs(outer, venv / "bin", venv / "bin/python")


def _poetry(extras: list[str]) -> None:
    if Path("poetry.lock").exists() and not succeeds("poetry", "check", "--lock"):
        is_old = b"--no-update" in subprocess.check_output(["poetry", "lock", "--help"])
        run("poetry", "lock", "--no-interaction", *(["--no-update"] if is_old else []))
    run("poetry", "install", "--no-interaction", *(f"--extras={name}" for name in extras))


def _for_pip(settings: dict[str, Any], plan: dict[str, Any], is_new: bool, groups: list[str]) -> list[str]:
    project = settings.get("project", {})
    lines = [line for name in groups for line in _group(settings["dependency-groups"], name)]
    is_static = project and not {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ()))
    requires = settings.get("build-system", {}).get("requires", [])
    builds_anew = is_new or plan["compiles"] or not set(map(_key, requires)) <= set(map(_key, plan["known"]))
    if (requires or Path("setup.py").exists()) and (builds_anew or not is_static):
        extras = [name for name in plan["wanted"] if not is_static or name in project.get("optional-dependencies", {})]
        return [*lines, "-e", f".[{','.join(extras)}]" if extras else "."]
    sets = (each for name, each in project.get("optional-dependencies", {}).items() if name in plan["wanted"])
    lines += [*project.get("dependencies", ()), *(line for each in sets for line in each)]
    return [line for line in lines if _name(line) != _name(project.get("name", ""))]


def _group(groups: dict[str, list[Any]], name: str) -> list[str]:
    others = {key: lines for key, lines in groups.items() if key != name}
    parts = (
        [each] if isinstance(each, str) else _group(others, each["include-group"]) for each in groups.get(name, ())
    )
    return [line for part in parts for line in part]


def _all_declared(settings: dict[str, Any], venv: Path) -> list[str]:
    if Path("uv.lock").exists() or Path("poetry.lock").exists():  # Locking has resolved them all.
        return []
    project = settings.get("project", {})
    sets = [*project.get("optional-dependencies", {}).values(), *settings.get("dependency-groups", {}).values()]
    lines = [line for each in sets for line in each if isinstance(line, str)]
    for found in () if project else metadata.distributions(path=list(map(str, venv.glob("lib/*/site-packages")))):
        if json.loads(found.read_text("direct_url.json") or "{}").get("url") == Path.cwd().as_uri():
            project = {"name": found.metadata["Name"]}
            lines += [re.sub(r"(;| and) *extra *==.*", "", line) for line in found.requires or ()]
    return [line for line in lines if _name(line) != _name(project.get("name", ""))]


def _remove_dropped(python: Path, names: list[str], manifests: list[str]) -> None:
    """One that another package needs comes back with the installation."""
    text = "\n".join(re.sub(r"(?m)(^|\s)#.*", "", Path(path).read_text("latin-1")) for path in manifests)
    words = {_name(word) for word in re.findall(r"[\w.-]+", text)}
    if dropped := [name for name in names if name not in words and name not in ("pip", "setuptools")]:
        pip(python, "uninstall", *dropped)


def _name(line: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", line.strip())[0]).lower()


def _key(line: str) -> tuple[str, ...]:
    """The same for every spelling of one requirement."""
    return _name(line), *sorted(re.findall(r"[<>=!~]=*[\w.*+]+|@[^;]+", line.partition(";")[0].replace(" ", "")))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text())[sys.argv[2]])
