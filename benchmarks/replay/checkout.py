"""A private clone with the project's dependencies, in which the check runs without Shoal."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.replay.history import ReplayError, Repository

_INSTALLED = {".venv": "bin", "venv": "bin", "node_modules": ".bin"}
_PASSED_ON = re.compile(
    r"CC|CXX|(C|CXX|LD)FLAGS|JAVA_HOME|(CARGO|RUSTUP)_\w+|GO(ROOT|PATH|MODCACHE|FLAGS|PROXY|TOOLCHAIN)"
    r"|PYENV_\w+|VIRTUAL_ENV|CONDA_PREFIX"
)
_IN_HOME = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup", "GOPATH": "go", "PYENV_ROOT": ".pyenv"}
_MOST_OUTPUT = 200_000


@dataclass(frozen=True)
class Project:
    source: Path
    head: str
    check: str | None
    prepare: str | None
    cache: Path
    timeout: float
    keep: Path | None
    only: tuple[str, ...]


@dataclass(frozen=True)
class Ended:
    code: int | None
    """It is None after a timeout."""
    output: str
    errors: str
    seconds: float

    @property
    def green(self) -> bool:
        return self.code == 0

    @property
    def ending(self) -> str:
        return "It timed out." if self.code is None else " ".join((self.output + self.errors).split())[-400:]


def execute(command: Sequence[str], folder: Path, environment: Mapping[str, str], timeout: float) -> Ended:
    # The output goes to files, since a process that is left behind would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        start, code = time.monotonic(), None
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **streams) as process:
            try:
                with suppress(subprocess.TimeoutExpired):
                    code = process.wait(timeout)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        for file in (out, err):
            file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_OUTPUT))
        output, errors = (file.read().decode(errors="replace") for file in (out, err))
    return Ended(code, output, errors, round(time.monotonic() - start, 2))


class Checkout(Repository):
    def __init__(self, project: Project, folder: Path) -> None:
        super().__init__(folder / project.source.name.removesuffix(".git"))
        self.project, self.folder = project, folder
        (folder / "home").mkdir(parents=True)
        # With hard links, git would change the times of the original's objects.
        Repository(folder).git("clone", "-q", "--no-hardlinks", "--no-checkout", str(project.source), str(self.root))
        self.git("checkout", "-qf", "-B", "replay", project.head)
        (self.root / ".git/info").mkdir(exist_ok=True)
        (self.root / ".git/info/exclude").write_text("".join(f"/{name}\n" for name in _INSTALLED))
        self._install()
        ignored = self.git("ls-files", "-oiz", "--exclude-standard", "--directory").split("\0")[:-1]
        self._keep = ["--exclude=/" + re.sub(r"([][*?\\])", r"\\\1", path) for path in ignored]

    def environment(self) -> dict[str, str]:
        """It locates the user's toolchains, and holds none of their keys or settings."""
        homes = {name: str(path) for name, part in _IN_HOME.items() if (path := Path.home() / part).exists()}
        given = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        own = {"HOME": str(self.folder / "home"), "LANG": "C.UTF-8", "NO_COLOR": "1", "GIT_CONFIG_NOSYSTEM": "1"}
        return homes | given | own | {"PATH": self._path(), "npm_config_update_notifier": "false"}

    def move_to(self, commit: str) -> None:
        """Only what was installed stays, so that no build of another commit is used."""
        self.git("checkout", "-qf", "-B", "replay", commit)
        self.git("clean", "-qffdx", *self._keep)

    def check(self, tree: str, command: str, timeout: float | None = None) -> Ended:
        project = self.project
        key = json.dumps([project.head, project.prepare, command, tree])
        stored = project.cache / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if stored.exists():
            return Ended(**json.loads(stored.read_text()))
        self.move_to(self.git("commit-tree", "-p", project.head, "-m", "Trial", tree))
        script = command.replace("{junit}", str(self.folder / "junit.xml"))
        ended = execute(["bash", "-c", script], self.root, self.environment(), timeout or project.timeout)
        with tempfile.NamedTemporaryFile("w", dir=project.cache, delete=False) as file:
            json.dump(asdict(ended), file)
        os.replace(file.name, stored)
        return ended

    def _path(self) -> str:
        installed = [str(path) for name, part in _INSTALLED.items() if (path := self.root / name / part).is_dir()]
        return os.pathsep.join([*installed, os.environ["PATH"], str(Path(sys.executable).parent)])

    def _install(self) -> None:
        for name in _INSTALLED:
            if (original := self.project.source / name).is_dir() and not (self.root / name).exists():
                shutil.copytree(original, self.root / name, symlinks=True)
                if (original / "pyvenv.cfg").exists():
                    self._relocate(self.root / name)
        if command := self.project.prepare:
            # An installer needs the user's mirrors and proxies.
            ended = execute(["bash", "-c", command], self.root, os.environ | {"PATH": self._path()}, 3600)
            if not ended.green:
                raise ReplayError(f"The prepare command failed: {ended.ending}")

    def _relocate(self, venv: Path) -> None:
        """Otherwise its scripts and editable installs would run the original's newest code, whatever the commit."""
        old = re.compile(re.escape(os.fsencode(self.project.source)) + rb"(?![\w.-])")
        for pattern in ("bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/*editable*.py"):
            for path in venv.glob(pattern):
                if path.is_file() and not path.is_symlink() and b"\0" not in (content := path.read_bytes()):
                    path.write_bytes(old.sub(lambda _: os.fsencode(self.root), content))
