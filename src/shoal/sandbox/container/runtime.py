"""Podman and Docker: finding one, asking it about an image, and the options that isolate a container."""

import csv
import io
import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.sandbox.bubblewrap.probe import find_program
from shoal.sandbox.process.launch import captured

ENGINES = ("podman", "docker")
_SECONDS_TO_ANSWER = 60
_ENGINE_VARIABLES = ("PATH", "HOME", "USER", "XDG_", "DBUS_", "CONTAINERS_", "DOCKER_")
_ISOLATION = (
    *("--rm", "--interactive", "--pull=never", "--read-only", "--cap-drop=ALL", "--log-driver=none"),
    *("--security-opt=no-new-privileges", "--security-opt=label=disable", "--no-healthcheck"),
    *("--workdir=/", "--entrypoint=bash", "--init=false", "--oom-score-adj=1000"),
)


@dataclass(frozen=True)
class ContainerRuntime:
    """A container engine's program: Podman or Docker."""

    name: str
    program: Path
    variables: Mapping[str, str]
    """The environment of the engine's own program. No key is among them."""

    def ask(
        self, *arguments: str, problem: str = "It failed", remedy: str = "", timeout: int = _SECONDS_TO_ANSWER
    ) -> str:
        try:
            done = captured([self.program, *arguments], self.variables, timeout)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UsageError(f"{self.name} does not answer ({error}).", f"Try `{self.name} info`.") from None
        if done.returncode:
            raise UsageError(f"{problem} ({one_line(done.stderr.decode(errors='replace'), 400)}).", remedy)
        return done.stdout.decode(errors="replace")


@dataclass(frozen=True)
class ContainerImage:
    """A container image, as the engine describes it."""

    id: str
    """A name could come to mean another image during a session."""
    path: str
    names: frozenset[str]
    """The names of the variables that it sets."""
    working_folder: str


def find_engine(name: str, environ: Mapping[str, str]) -> ContainerRuntime:
    variables = {key: value for key, value in environ.items() if key.startswith(_ENGINE_VARIABLES)}
    return ContainerRuntime(name, find_program(name, environ), variables)


def find_image(engine: ContainerRuntime, name: str) -> ContainerImage:
    said = engine.ask(
        *("image", "inspect", "--", name),
        problem=f"{engine.name} cannot find the image {name}",
        remedy=f"Shoal pulls nothing. Check that `{engine.name} info` works, then run `{engine.name} pull {name}`.",
    )
    found = json.loads(said)[0]
    settings = found.get("Config") or {}
    variables = dict(entry.partition("=")[::2] for entry in settings.get("Env") or ())
    path = variables.get("PATH") or "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    return ContainerImage(found["Id"], path, frozenset(variables), (settings.get("WorkingDir") or "").rstrip("/"))


def run_options(engine: ContainerRuntime, config: Config, program: str) -> list[str]:
    """The options of the engine's `run`. `program` names an outside program that is to run there, if any is."""
    if engine.name == "podman":
        own, is_rootless = ["--http-proxy=false", "--read-only-tmpfs=false", "--systemd=false"], os.geteuid() != 0
    else:
        security = engine.ask(
            "info", "--format={{.SecurityOptions}}", problem="docker does not work", remedy="Start its engine."
        )
        own, is_rootless = [], "rootless" in security
    need = "`allow_hosts`" if config.allow_hosts else "--allow-installs" if config.allow_installs else program
    if need and not (config.network or is_rootless or os.geteuid() == 0):
        raise UsageError(
            f"{need} needs a port in each container's network, which you cannot enter, as {engine.name} runs as root.",
            'Use a rootless engine or sandbox = "bubblewrap", or set network = true without `allow_hosts`.',
        )
    # A rootless engine's root is the user who runs it.
    user = "0:0" if is_rootless else f"{os.geteuid()}:{os.getegid()}"
    network = "host" if config.network else "none"
    sizes = [f"--shm-size={int(config.limits.memory)}", "--pids-limit=-1"]  # The engine's would count threads.
    return [*_ISOLATION, *own, *sizes, f"--user={user}", f"--network={network}", *config.container_options]


def bind(source: Path | str, target: Path | str, *, writable: bool = False) -> str:
    """The option that mounts `source`. Both engines read it as a row of CSV."""
    row = io.StringIO()
    csv.writer(row).writerow(["type=bind", f"source={source}", f"target={target}", *([] if writable else ["readonly"])])
    return "--mount=" + row.getvalue().removesuffix("\r\n")
