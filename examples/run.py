"""Start one of the examples in a fresh repository: python examples/run.py NAME MODEL [flags of `shoal run`]."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parent


def make_repository(example: Path) -> Path:
    """The repository is `project` in a copy of the example, so that held-out files lie beside it and not in it."""
    folder = Path(tempfile.mkdtemp(prefix=f"shoal-{example.name}-"))
    shutil.copytree(example, folder, ignore=shutil.ignore_patterns("__pycache__", ".*_cache"), dirs_exist_ok=True)
    repository = folder / "project"
    if (folder / "prepare.py").exists() and subprocess.run(
        [sys.executable, "prepare.py", repository], cwd=folder
    ).returncode:
        sys.exit(f"The example could not be prepared in {folder}.")
    # The user's own git settings could ask for a signature or run hooks.
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=Shoal example", "-c", "user.email=example@shoal.invalid"]
    for step in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Start"]):
        subprocess.run([*git, *step], cwd=repository, env=environment, check=True)
    return repository


def start(name: str, model: str, flags: list[str]) -> int:
    if not shutil.which("git"):
        sys.exit("git is not installed.")
    provider, _, place = model.partition(":")
    if provider == "local" and place and os.path.isdir(place):
        model = f"local:{os.path.abspath(place)}"
    repository = make_repository(EXAMPLES / name)
    arguments = [
        "run",
        "--repo",
        str(repository),
        "--config",
        str(repository.parent / "shoal.toml"),
        "--model",
        model,
        *flags,
    ]
    print(f"$ shoal {shlex.join(arguments)}", file=sys.stderr, flush=True)
    # pytest is installed beside this Python, whose environment may not be activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # Ctrl-C reaches Shoal too, which needs a moment to stop cleanly.
    signal.signal(signal.SIGINT, lambda *_: None)
    shoal = subprocess.run([sys.executable, "-m", "shoal", *arguments], env=os.environ | {"PATH": path})
    print(f"The example's repository is {repository}", file=sys.stderr)
    return shoal.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=sorted(path.parent.name for path in EXAMPLES.glob("*/shoal.toml")))
    parser.add_argument("model", help="such as anthropic:claude-opus-5-5")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="such as --budget 50")
    options = parser.parse_args()
    return start(options.name, options.model, options.flags)


if __name__ == "__main__":
    sys.exit(main())
