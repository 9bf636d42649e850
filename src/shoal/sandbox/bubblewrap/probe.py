"""Finding out whether bubblewrap works here, and what to do if it does not."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.sandbox.process.launch import captured

ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1")

_OPT_OUT = 'Or set sandbox = "none", which lets agents do all that you can.'
_NO_OVERLAYS = 'Or set workspaces = "plain".'
_SECONDS_TO_ANSWER = 30
# A kernel setting, the value at which it stops bubblewrap, and the remedy.
_SWITCHES = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces here. Give bwrap a profile that allows them "
        "(see docs/guides/environment.md), "
        "or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.",
    ),
    ("kernel/unprivileged_userns_clone", "0", "Run `sudo sysctl kernel.unprivileged_userns_clone=1`."),
    ("user/max_user_namespaces", "0", "Run `sudo sysctl user.max_user_namespaces=15000`."),
)


def find_program(name: str, environ: Mapping[str, str]) -> Path:
    # A relative entry would let the repository supply the program.
    folders = [folder for folder in environ.get("PATH", os.defpath).split(":") if os.path.isabs(folder)]
    if found := shutil.which(name, path=":".join(folders)):
        return Path(found)
    package = {"bwrap": "bubblewrap", "docker": "docker.io"}.get(name, name)
    other = f'Or use containers: sandbox = "podman" or "docker", with an `image`. {_OPT_OUT}' if name == "bwrap" else ""
    raise UsageError(
        f"Agents' commands need {package}, and there is no `{name}` on PATH.",
        f"Run `sudo apt-get install {package}`, or the like with your package manager. {other}".strip(),
    )


def check_bubblewrap(bwrap: Path, bash: Path) -> None:
    """Raise unless the kernel lets bubblewrap make the simplest sandbox of the kind that Shoal uses."""
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    if complaint := failure_of([str(bwrap), *ISOLATION, *mounts, str(bash), "-c", ":"]):
        raise UsageError(f"bubblewrap cannot make a sandbox here ({complaint}).", f"{remedy()} {_OPT_OUT}")


def check_overlays(bwrap: Path, bash: Path, folder: Path) -> None:
    """Raise unless bubblewrap can mount an overlay whose upper folder is on the file system of `folder`."""
    with tempfile.TemporaryDirectory(prefix="probe-", dir=folder) as top:
        lower, upper, work = (Path(top, name) for name in ("lower", "upper", "work"))
        for each in (lower / "folder", upper, work):
            each.mkdir(parents=True)
        mounts = ["--ro-bind", "/", "/", "--overlay-src", lower, "--overlay", upper, work, top, "--chdir", top]
        # That takes a whiteout, then an opaque folder.
        script = "command -p rmdir folder && command -p mkdir folder"
        complaint = failure_of([*map(str, [bwrap, *ISOLATION, *mounts, bash]), "-c", script])
    if "Unknown option" in complaint:
        raise UsageError(
            f'workspaces = "overlay" needs a bubblewrap with --overlay, and {bwrap} is too old.',
            f"Put version 0.11 or later first on PATH; conda-forge has one. {_NO_OVERLAYS}",
        )
    if complaint:
        raise UsageError(
            f"bubblewrap cannot mount an overlay in {folder} ({complaint}).",
            f"That needs Linux 5.11, and SHOAL_HOME on a file system such as ext4, XFS or Btrfs. {_NO_OVERLAYS}",
        )


def failure_of(argv: Sequence[str], keep: Sequence[int] = ()) -> str:
    """What a trial run said in failing, or nothing if it worked."""
    try:
        done = captured(argv, {}, _SECONDS_TO_ANSWER, keep)
    except subprocess.TimeoutExpired:
        return f"no answer in {_SECONDS_TO_ANSWER} s"
    except OSError as error:
        return str(error)
    if done.returncode == 0:
        return ""
    return one_line(done.stderr.decode(errors="replace"), 400) or f"exit code {done.returncode}"


def remedy(settings: Path = Path("/proc/sys")) -> str:
    for name, blocking, advice in _SWITCHES:
        if (settings / name).exists() and (settings / name).read_text().strip() == blocking:
            return advice
    return "It needs user namespaces and its own /proc, which containers often forbid: see docs/guides/environment.md."
