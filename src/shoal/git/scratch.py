import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shoal.git.command import git

VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_ATTR_NOSYSTEM")
"""The variables that point git at a scratch repository."""
_SETTINGS = {"core.sparseCheckout": "false", "core.splitIndex": "false", "core.ignoreStat": "false"}


@dataclass(frozen=True)
class Scratch:
    """A repository that lasts for a few git commands, and holds only the attributes and files that Shoal puts there."""

    git_folder: Path
    files: Path

    def put(self, files: Mapping[str, bytes]) -> None:
        for path, data in files.items():
            (self.files / path).parent.mkdir(parents=True, exist_ok=True)
            (self.files / path).write_bytes(data)

    def git(self, *arguments: str, stdin: bytes = b"", settings: Mapping[str, str]) -> str:
        options = [part for key, value in {**_SETTINGS, **settings}.items() for part in ("-c", f"{key}={value}")]
        env = dict(zip(VARIABLES, (str(self.git_folder), str(self.files), "1"), strict=True))
        return git(self.files, *options, *arguments, stdin=stdin, env=env)


@contextmanager
def scratch_repository(parent: Path, attributes: bytes) -> Iterator[Scratch]:
    """A new scratch repository. `attributes` outrank those of any file in it."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix="converting-") as top:
        scratch = Scratch(Path(top, "git").absolute(), Path(top, "files").absolute())
        for folder in ("objects/pack", "refs", "info"):
            (scratch.git_folder / folder).mkdir(parents=True)
        scratch.files.mkdir()
        (scratch.git_folder / "HEAD").write_text("ref: refs/heads/none\n")
        (scratch.git_folder / "info/attributes").write_bytes(attributes)
        yield scratch
