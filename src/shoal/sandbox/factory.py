"""Choosing and opening the sandbox of a run. docs/guides/environment.md says what a command can see and do."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.sandbox.base import Sandbox
from shoal.sandbox.bubblewrap.probe import check_bubblewrap, check_overlays, find_program
from shoal.sandbox.bubblewrap.sandbox import Bubblewrap
from shoal.sandbox.container.runtime import ENGINES, find_engine
from shoal.sandbox.container.sandbox import Container
from shoal.sandbox.mounts.hidden_libraries import LIBRARY
from shoal.sandbox.mounts.plan import plan_mounts
from shoal.sandbox.mounts.project_tools import ProjectTools, project_tools
from shoal.sandbox.process.environment import Environment, allowed_variables
from shoal.sandbox.process.with_services import WithServices
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.sandbox.unconfined import Unconfined


def open_sandbox(
    config: Config,
    checkout: Path,
    shared: Sequence[str],
    hidden: Sequence[Path],
    environ: Mapping[str, str],
    secret_names: Collection[str] = (),
    queue: CommandQueue | None = None,
    folder: Path | None = None,
    subfolder: str = "",
) -> Sandbox:
    """The sandbox that `config` asks for, tried once.

    `shared` are paths below `checkout` that every workspace borrows. Running a command leaves an empty folder, an
    empty file or a symlink at each of them in its workspace, so the caller must not count them as changes.
    `folder` is the run's own, by which its containers are labelled.
    """
    _require_linux()
    _check_container_settings(config)
    if config.allow_hosts and (config.network or config.sandbox == "none"):
        other = "network = true" if config.network else 'sandbox = "none"'
        raise UsageError(
            f"`allow_hosts` cannot be enforced with {other}, which lets commands reach every host.",
            "Remove one of the two settings.",
        )
    has_image = config.sandbox in ENGINES
    tools = ProjectTools() if has_image else project_tools(config, checkout.resolve(), subfolder, shared, environ)
    variables = allowed_variables(config, environ, secret_names) | tools.variables
    _check_hide(config, checkout)
    plan = plan_mounts(config, checkout, shared, hidden, variables, environ, tools)
    queue = queue or CommandQueue.of_run(config, environ)
    environment = Environment(variables, plan.checkout, tuple(share.path for share in plan.shares))
    sandbox: Sandbox
    if has_image:
        sandbox = Container(find_engine(config.sandbox, environ), config, plan, variables, queue, folder)
    elif config.sandbox == "none":
        sandbox = Unconfined(find_program("bash", environ), plan, environment, config.limits, queue)
    else:
        bash, bwrap = find_program("bash", environ), find_program("bwrap", environ)
        sandbox = Bubblewrap(bwrap, bash, plan, environment, config.limits, queue, config.network)
        sandbox.probe(folder)
    return WithServices(tools.around(sandbox), config) if config.services else tools.around(sandbox)


def require_overlays(config: Config, folder: Path, environ: Mapping[str, str]) -> None:
    """Raise unless workspaces in `folder` can be overlays."""
    if config.sandbox != "bubblewrap":
        raise UsageError(
            f'workspaces = "overlay" cannot work with sandbox = "{config.sandbox}", '
            "because bubblewrap mounts the overlays.",
            "Remove one of the two settings.",
        )
    check_overlays(find_program("bwrap", environ), find_program("bash", environ), folder)


def sandbox_problem(environ: Mapping[str, str]) -> UsageError | None:
    """Why bubblewrap cannot run commands on this machine, if it cannot."""
    try:
        _require_linux()
        check_bubblewrap(find_program("bwrap", environ), find_program("bash", environ))
    except UsageError as problem:
        return problem
    return None


def _check_container_settings(config: Config) -> None:
    if config.sandbox not in ENGINES:
        if config.image or config.container_options:
            raise UsageError(
                f'`image` and `container_options` mean nothing with sandbox = "{config.sandbox}".',
                'Set sandbox = "podman" or "docker", or remove them.',
            )
    elif not config.image:
        raise UsageError(f'sandbox = "{config.sandbox}" needs an image.', 'Set image = "NAME" to one that has bash.')
    elif any(entry.startswith(LIBRARY) for entry in config.hide):
        raise UsageError("`hide` cannot search an image for a library.", "Name its paths in the image instead.")


def _check_hide(config: Config, checkout: Path) -> None:
    """Refuse an entry of `hide` that would not be hidden after all."""
    paths = [Path(entry) for entry in config.hide if not entry.startswith(LIBRARY)]
    libraries = [entry.removeprefix(LIBRARY) for entry in config.hide if entry.startswith(LIBRARY)]
    if config.hide and config.sandbox == "none":
        raise UsageError('`hide` cannot be enforced with sandbox = "none".', "Remove one of the two settings.")
    if libraries and config.downloads:
        raise UsageError(
            f"The library {libraries[0]} cannot be hidden from commands that could download it.",
            "Set network = false and allow_hosts = [] and allow no installs, or take it out of `hide`.",
        )
    for path in paths:
        if path.resolve().is_relative_to(checkout.resolve()):
            raise UsageError(
                f"`hide` names {path}, which is in the repository, of which every agent gets a copy.",
                "Move it out. For tests that agents must not see, use held_out.path.",
            )


def _require_linux() -> None:
    if sys.platform != "linux" or not os.path.exists("/proc/thread-self/children"):
        raise UsageError(
            "Shoal follows the processes of a command through /proc/PID/task/PID/children, which this system lacks.",
            "Run it on Linux: a virtual machine or WSL 2 will do.",
        )
