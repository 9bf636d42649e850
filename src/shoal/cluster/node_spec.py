import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.programs import ProgramConfig
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.programs.drivers.program import Program
from shoal.sandbox.process.environment import allowed_variables
from shoal.workspace.factory import SandboxFactory

_FOR_WORKSPACES = (
    *("setup", "manifests", "lock_files", "workspaces", "ignore", "builds", "outputs", "resources", "limits"),
    *("sandbox", "image", "container_options", "network", "allow_hosts", "read", "hide", "env", "services"),
)
_FIRST_WORD = re.compile(r"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*(\w[\w.+-]*)(?=$|[\s;&|)])")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


@dataclass(frozen=True)
class NodeSpec:
    """What a node is told about a run. No key is in here, and no model."""

    config: Config
    checkout: Path
    """Where commands see their workspace. A node needs nothing there but the shared paths."""
    subfolder: str
    shared: Sequence[str]
    hidden: Sequence[Path]
    variables: Mapping[str, str]
    """The variables that `env` names."""
    secret_names: Collection[str]
    tools: Sequence[str]
    """Programs that commands find on the coordinator. Without one, a node would fail sound code."""


def node_spec_for(
    factory: SandboxFactory, config: Config, shared: Sequence[str], programs: Collection[Program] = ()
) -> NodeSpec:
    """What nodes need to make the workspaces that `factory` would. Raises UsageError for what cannot be sent."""
    environ = factory.environ
    if config.reference.program:
        raise UsageError(
            "A run with reference.program cannot use a cluster: commands reach that program only on this machine.",
            "Leave out --ray.",
        )
    if lent := next((program.name for program in programs if program.login), None):
        raise UsageError(
            f"{lent} is set to use your login, and no login or key is sent to a cluster's nodes.",
            f"Leave out --ray, or set programs.{lent}.login = false and give it a model with a key.",
        )
    allowed_variables(config, environ, factory.secrets)  # Refuses an `env` that names a key.
    commands = {program.name: ProgramConfig(command=[program.driver.command[0]]) for program in programs}
    settings = {name: value for name, value in config if name in _FOR_WORKSPACES}
    settings["limits"] = config.limits.model_copy(update={"gpu_hours": None})  # The coordinator counts them.
    return NodeSpec(
        Config(programs=commands).model_copy(update=settings),
        factory.checkout,
        factory.subfolder,
        list(shared),
        list(factory.hidden(config, shared)),
        {name: environ[name] for name in config.env if name in environ},
        set(factory.secrets),
        [*_tools(config, environ), *(each.command[0] for each in commands.values())],
    )


def _tools(config: Config, environ: Mapping[str, str]) -> list[str]:
    if config.sandbox not in ("bubblewrap", "none"):  # An image brings its own.
        return []
    scripts = config.setup, config.check.command, config.check.score, config.artifact.command, config.cases.build
    words = (word for script in scripts for word in _FIRST_WORD.findall(_QUOTED.sub("''", script or "")))
    return [word for word in dict.fromkeys(["git", *words]) if shutil.which(word, path=environ.get("PATH"))]
