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

from benchmarks.replay.history import Entry, ReplayError, Repository, language

_INSTALLED = {".venv": "bin", "venv": "bin", "node_modules": ".bin"}
_PASSED_ON = re.compile(
    r"CC|CXX|(C|CXX|LD)FLAGS|JAVA_HOME|(CARGO|RUSTUP)_\w+|GO(ROOT|PATH|MODCACHE|FLAGS|PROXY|TOOLCHAIN)"
    r"|PYENV_\w+|VIRTUAL_ENV|CONDA_PREFIX|XDG_CACHE_HOME|COREPACK_HOME|GRADLE_USER_HOME|MAVEN_OPTS"
    r"|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|PIP_CERT|NODE_EXTRA_CA_CERTS"
)
_IN_HOME = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup", "GOPATH": "go", "PYENV_ROOT": ".pyenv"}
_IN_HOME |= {"XDG_CACHE_HOME": ".cache", "GRADLE_USER_HOME": ".gradle"}
_LINKED_FROM_HOME = (".m2/repository", ".m2/wrapper", ".yarn/berry")
_LFS_POINTER = "version https://git-lfs.github.com/spec/"
# The colours are removed afterwards, since NO_COLOR would change what some tests see.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MOST_OUTPUT = 20_000_000


class PrepareError(ReplayError):
    """The command that installs and builds has failed."""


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
        output, errors = (_COLOUR.sub("", file.read().decode(errors="replace")) for file in (out, err))
    return Ended(code, output, errors, round(time.monotonic() - start, 2))


def _is_compiled(path: str) -> bool:
    return language(path) in ("c", "rust") or path.endswith((".pyx", ".pxd"))


def _check_out_submodules(clone: Repository, source: Path) -> None:
    """Those that the original has checked out are cloned from there, so that nothing is downloaded."""
    for path, (mode, commit) in clone.files("HEAD").items():
        if mode == "160000" and (source / path / ".git").exists():
            inner = Repository(clone.root / path)
            if not (inner.root / ".git").exists():
                clone.git("clone", "-q", "--no-hardlinks", "--no-checkout", str(source / path), path)
                clone.git("submodule", "init", "--", path)
            inner.git("checkout", "-qf", "--detach", commit)
            _check_out_submodules(inner, source / path)


class Checkout(Repository):
    def __init__(self, project: Project, folder: Path) -> None:
        super().__init__(folder / project.source.name.removesuffix(".git"))
        self.project, self.folder = project, folder
        (folder / "home").mkdir(parents=True)
        # With hard links, git would change the times of the original's objects.
        Repository(folder).git("clone", "-q", "--no-hardlinks", "--no-checkout", str(project.source), str(self.root))
        self._take_lfs_objects()
        self._check_out(project.head)
        (self.root / ".git/info").mkdir(exist_ok=True)
        (self.root / ".git/info/exclude").write_text("".join(f"/{name}\n" for name in _INSTALLED))
        self._install()
        for name in _LINKED_FROM_HOME:
            if (downloads := Path.home() / name).is_dir():
                (link := folder / "home" / name).parent.mkdir(exist_ok=True)
                link.symlink_to(downloads)
        ignored = self.git("ls-files", "-oiz", "--exclude-standard", "--directory").split("\0")[:-1]
        self._keep = ["--exclude=/" + re.sub(r"([][*?\\])", r"\\\1", path) for path in ignored]
        built = self.git("ls-files", "-oiz", "--exclude-standard", "*.so", "*.node").split("\0")[:-1]
        self._has_extension = any(_INSTALLED.keys().isdisjoint(path.split("/")) for path in built)
        self._built_from = self.tree(project.head)

    def environment(self, activated: bool = True) -> dict[str, str]:
        """It locates the user's toolchains and downloads, and holds none of their other variables."""
        homes = {name: str(path) for name, part in _IN_HOME.items() if (path := Path.home() / part).exists()}
        given = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        own = {"HOME": str(self.folder / "home"), "LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}
        return homes | given | own | {"PATH": self._path(activated), "npm_config_update_notifier": "false"}

    def move_to(self, commit: str) -> None:
        """Only what was installed stays, so that no build of another commit is used."""
        self._check_out(commit)
        self.git("clean", "-qffdx", *self._keep)
        if self._has_extension and any(map(_is_compiled, self.changed(self._built_from, commit))):
            self._built_from = self.tree(commit)
            self._prepare()

    def patches(self, old: str, new: str) -> tuple[bytes, bytes]:
        """The change to the files outside Git LFS, and the change to the real content of those in it."""
        before, after = self.files(old), self.files(new)
        paths = [path for path in self.changed(old, new) if self._is_in_lfs(before.get(path), after.get(path))]
        middle = self.edited(new, {path: before.get(path) for path in paths})
        real = (self.edited(tree, self._real_files(tree, paths)) for tree in (middle, new))
        return self.patch(old, middle), self.patch(*real)

    def check(self, tree: str, command: str, timeout: float | None = None) -> Ended:
        project = self.project
        key = json.dumps([project.head, project.prepare, command, tree])
        stored = project.cache / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if stored.exists():
            return Ended(**json.loads(stored.read_text()))
        script = command.replace("{junit}", str(self.folder / "junit.xml"))
        try:
            self.move_to(self.git("commit-tree", "-p", project.head, "-m", "Trial", tree))
        except PrepareError as error:
            return Ended(1, "", str(error), 0)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            environment = self.environment() | {"TMPDIR": scratch}
            ended = execute(["bash", "-c", script], self.root, environment, timeout or project.timeout)
        with tempfile.NamedTemporaryFile("w", dir=project.cache, delete=False) as file:
            json.dump(asdict(ended), file)
        os.replace(file.name, stored)
        return ended

    def _check_out(self, commit: str) -> None:
        self.git("checkout", "-qf", "-B", "replay", commit)
        _check_out_submodules(self, self.project.source)

    def _take_lfs_objects(self) -> None:
        """A file whose object the original lacks stays a pointer."""
        store = Repository(self.project.source).git("rev-parse", "--path-format=absolute", "--git-common-dir")
        if (objects := Path(store, "lfs/objects")).is_dir():
            shutil.copytree(objects, self.root / ".git/lfs/objects", dirs_exist_ok=True)
            self.git("config", "lfs.skipDownloadErrors", "true")
            self.git("config", "lfs.url", (self.root / ".git").as_uri())
            self.git("lfs", "install", "--local", "--skip-repo")

    def _is_in_lfs(self, *versions: Entry | None) -> bool:
        return any(self.text(entry).startswith(_LFS_POINTER) for entry in versions)

    def _real_files(self, tree: str, paths: list[str]) -> dict[str, str]:
        files = self.files(tree)
        read = {path: self.raw("cat-file", "--filters", f"{tree}:{path}") for path in paths if path in files}
        return {path: content.decode(errors="surrogateescape") for path, content in read.items()}

    def _path(self, activated: bool = True) -> str:
        installed = [str(path) for name, part in _INSTALLED.items() if (path := self.root / name / part).is_dir()]
        return os.pathsep.join([*installed * activated, os.environ["PATH"], str(Path(sys.executable).parent)])

    def _install(self) -> None:
        for name in _INSTALLED:
            if (original := self.project.source / name).is_dir() and not (self.root / name).exists():
                shutil.copytree(original, self.root / name, symlinks=True)
                if (original / "pyvenv.cfg").exists():
                    self._relocate(self.root / name)
        self._prepare()

    def _prepare(self) -> None:
        if command := self.project.prepare:
            # An installer needs the user's mirrors and proxies.
            ended = execute(["bash", "-c", command], self.root, os.environ | {"PATH": self._path()}, 3600)
            if not ended.green:
                raise PrepareError(f"The prepare command failed: {ended.ending}")

    def _relocate(self, venv: Path) -> None:
        """Otherwise its scripts and editable installs would run the original's newest code, whatever the commit."""
        old = re.compile(re.escape(os.fsencode(self.project.source)) + rb"(?![\w.-])")
        for pattern in ("bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/*editable*.py"):
            for path in venv.glob(pattern):
                if path.is_file() and not path.is_symlink() and b"\0" not in (content := path.read_bytes()):
                    path.write_bytes(old.sub(lambda _: os.fsencode(self.root), content))
