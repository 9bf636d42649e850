"""Builds the compiled extensions of the Python project in the working folder, where its owner has them.

The arguments are the folder with the build's files, and the builder.
"""

from __future__ import annotations

import os
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from python_tools import pip, run, write_programs  # type: ignore[import-not-found]

_CALL_BACKEND = """
import functools, importlib, sys
module, _, inner = sys.argv[1].partition(":")
backend = functools.reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
getattr(backend, "build_editable", backend.build_wheel)(sys.argv[2])
"""


def main(files: Path, builder: str, scratch: Path) -> None:
    def lines(name: str) -> list[str]:
        return (files / name).read_text().splitlines()

    if lacking := lines("lacking"):
        pip(sys.executable, "install", "--target", scratch / "tools", *lacking)
    tools = [str(files / "tools"), str(scratch / "tools")]
    write_programs(tools, scratch / "bin", sys.executable)
    _put_first("PATH", [str(scratch / "bin"), *(f"{each}/bin" for each in tools)])
    _put_first("PYTHONPATH", [*map(os.path.abspath, lines("backend-path")), *tools])
    if builder == "setuptools":
        script = ["setup.py"] if Path("setup.py").exists() else ["-c", "import setuptools; setuptools.setup()"]
        # Time stamps say nothing in a fresh copy, so Cython must not go by them either.
        os.environ["CYTHON_FORCE_REGEN"] = "1"
        places = ["--build-temp", str(scratch / "temp"), "--build-lib", str(scratch / "lib")]
        run(sys.executable, *script, "--quiet", "build_ext", "--inplace", "--force", *places)
        return
    (wheels := scratch / "wheels").mkdir()
    run(sys.executable, "-c", _CALL_BACKEND, *lines("backend"), wheels)
    for wheel in wheels.glob("*.whl"):
        _unpack(wheel, Path(sysconfig.get_path("platlib")), [Path(each).name for each in lines("binaries")])


def _put_first(variable: str, folders: list[str]) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*folders, os.environ.get(variable)]))


def _unpack(wheel: Path, site: Path, binaries: list[str]) -> None:
    """A backend that builds in the source folder leaves nothing to install."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
        if any(name.endswith(".so") for name in names):
            archive.extractall(site, names)
        elif wheel.name.endswith("-any.whl") and not any(any(Path().rglob(name)) for name in binaries):
            sys.exit("error: the build has made no compiled file")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), sys.argv[2], Path(folder))
