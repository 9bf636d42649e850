"""Scripts that stand in for cargo, go and node on PATH, so that they are also met behind make, npm or a script."""

import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from importlib.resources import files

from shoal.core.errors import ToolError
from shoal.core.protocols import Workspace
from shoal.core.text import encode
from shoal.core.verdict import Sample
from shoal.judge.junit import Results
from shoal.judge.runners import cargo, go, node

_SCRIPTS = ("cargo", "go", "go-package", "node", "node-exit.cjs", "node-mocha.cjs", "node-reporter.cjs")
_LONGEST_FILTER = 100_000  # Linux takes 128 KiB in one argument.
_OWN_PYTHONPATH = re.compile(r"(?<![\w$])PYTHONPATH=")


class StandIns:
    """For one run of the check in `copy`."""

    def __init__(self, copy: Workspace) -> None:
        self._copy = copy
        self._folder = f"{copy.scratch}/shoal-runners"
        self._filtered: set[str] = set()
        self.took_sample = False
        """Whether a runner left tests out. Known once the results are read."""

    async def install(self) -> str:
        """Returns the lines to run before the command. A tool that is not installed stays missing."""
        for name in _SCRIPTS:
            await self._copy.write(f"{self._folder}/{name}", _script(name))
        folder = shlex.quote(self._folder)
        return (
            f"pwd -P >{folder}/root\n"
            f"for shoal_tool in cargo go node; do type -P $shoal_tool >{folder}/$shoal_tool.real"
            f" && chmod +x {folder}/$shoal_tool || rm {folder}/$shoal_tool; done\n"
            f"export PATH={folder}:$PATH\n"
        )

    async def narrow(self, command: str, sample: Sample, known: Collection[str]) -> str:
        """`command`, made to run a sample. Pytest draws from the tests that it finds, the others from `known`."""
        for tool, filters in (("cargo", cargo.filters), ("go", go.filters), ("node", node.filters)):
            chosen = encode("".join(f"{each}\n" for each in sample.of(sorted(filters(known)))))
            if 0 < len(chosen) < _LONGEST_FILTER:
                await self._copy.write(f"{self._folder}/{tool}.sample", chosen)
                self._filtered.add(tool)
        await self._copy.write(f"{self._folder}/shoal_sample.py", _script("pytest-sample"))
        folder = shlex.quote(self._folder)
        return (
            f"export PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{folder}\n"
            'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS -p shoal_sample"\n'
            + _OWN_PYTHONPATH.sub(lambda found: f"{found[0]}{folder}:", command)
        )

    async def results(self) -> list[Results]:
        """Those of each tool that ran tests."""
        found = []
        self.took_sample = await self._read("shoal_sample.py.used") is not None
        root = (await self._read("root") or "/").removesuffix("\n")
        for tool, read in (("cargo", cargo.read), ("go", go.read), ("node", lambda record: node.read(record, root))):
            if record := await self._read(f"{tool}.record"):
                found.append(read(record))
                self.took_sample |= tool in self._filtered
        return found

    async def _read(self, name: str) -> str | None:
        with suppress(ToolError):
            return (await self._copy.read(f"{self._folder}/{name}")).decode(errors="replace")
        return None


def _script(name: str) -> bytes:
    return files("shoal.judge.runners").joinpath("scripts", name).read_bytes()
