import subprocess
import sys
from typing import NamedTuple

import pytest

from shoal.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def repo(tmp_path, monkeypatch):
    folder = tmp_path / "my repo"
    folder.mkdir()
    (folder / "README").write_text("hello\n")
    for command in ("init -q", "add .", "-c user.name=u -c user.email=u@example.com commit -qm start"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def shoal(repo, monkeypatch, capsys):
    """Run the command line in this process."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["shoal", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Result(ending.value.code, *capsys.readouterr())

    return call
