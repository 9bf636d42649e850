"""Test runners of other languages. `make test-toolchains` installs those that are missing."""

import os
import shutil
import sys
from pathlib import Path

import pytest

_INSTALLED = Path(sys.prefix, "toolchains")
# As they are before a test's environment is scrubbed.
_PATH = os.environ["PATH"]
_RUSTUP = os.environ.get("RUSTUP_HOME", Path.home() / ".rustup")


def require(monkeypatch, tool, *, own=False):
    """Put a tool on the test's PATH, or skip the test. With `own`, only the machine's own copy will do."""
    folders = [] if own else [_INSTALLED / tool / "bin", _INSTALLED / tool / "node_modules/.bin"]
    if not (found := shutil.which(tool, path=":".join([*map(str, folders), _PATH]))):
        pytest.skip(f"{tool} is not installed: run make test-toolchains")
    if shutil.which(tool) != found:
        # After the tests' own Python, and before the system's programs.
        python, *others = os.environ["PATH"].split(":")
        monkeypatch.setenv("PATH", ":".join([python, str(Path(found).parent), *others]))
    if tool == "cargo" and os.path.isdir(_RUSTUP):
        monkeypatch.setenv("RUSTUP_HOME", str(_RUSTUP))
    return Path(found)


def require_package(monkeypatch, runner, checkout):
    """Give `checkout` a node_modules with this runner. Returns what a site has to share."""
    require(monkeypatch, "node")
    if runner == "node":
        return []
    shutil.copytree(require(monkeypatch, runner).parent.parent, checkout / "node_modules", symlinks=True)
    return ["node_modules"]
