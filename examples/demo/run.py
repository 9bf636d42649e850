"""Have a team with four workers write a small library from its stubs and tests, in a fresh repository."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from shoal.core.config import DEFAULT_MODEL

GOAL = "Implement the stub functions in each module so that the tests pass."


def make_repository() -> Path:
    repository = Path(tempfile.mkdtemp(prefix="shoal-demo-"))
    caches = shutil.ignore_patterns("__pycache__", ".*_cache")
    shutil.copytree(Path(__file__).parent / "project", repository, ignore=caches, dirs_exist_ok=True)
    # The user's own git settings could ask for a signature or run hooks.
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=Shoal demo", "-c", "user.email=demo@shoal.invalid"]
    for step in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Add stubs and tests"]):
        subprocess.run([*git, *step], cwd=repository, env=environment, check=True)
    return repository


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help="default: %(default)s")
    parser.add_argument("--team", default="lead", help="default: %(default)s")
    options = parser.parse_args()
    model = options.model
    if not shutil.which("git"):
        parser.error("git is not installed.")
    provider, _, name = model.partition(":")
    if provider == "local" and name and os.path.isdir(name):
        model = f"local:{os.path.abspath(name)}"  # Shoal runs in another folder.

    repository = make_repository()
    arguments = ["run", GOAL, "--team", options.team, "--agents", "4", "--check", "pytest", "--model", model]
    print(f"$ shoal {shlex.join(arguments)}", flush=True)
    # pytest is installed beside this Python, whose environment may not be activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # Ctrl-C reaches Shoal too, which needs a moment to stop cleanly.
    signal.signal(signal.SIGINT, lambda *_: None)
    shoal = subprocess.run([sys.executable, "-m", "shoal", *arguments], cwd=repository, env=os.environ | {"PATH": path})
    print(f"The demo's repository is {repository}")
    return shoal.returncode


if __name__ == "__main__":
    sys.exit(main())
