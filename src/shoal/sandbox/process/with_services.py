import math
import re
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from shoal.config.schema.environment import ServiceConfig
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError, UsageError
from shoal.core.text import encode
from shoal.sandbox.base import Command, Exit, Mount, Wrapper
from shoal.sandbox.mounts import paths
from shoal.sandbox.process.launch import word
from shoal.sandbox.process.plain_commands import only_handles_files
from shoal.sandbox.process.runner import host_failures

NO_SERVICE = "could not run, because a service did not start"

_SEEN = Path("/shoal/services")
_START = Path(__file__).with_name("start-services")
_PLACEHOLDER = re.compile(r"""(["']?)(?<!\$)\{(port|data)\}\1""")
_NOT_RUN = 125
_MOST_FAILURE = 10_000


@dataclass(frozen=True)
class WithServices(Wrapper):
    """A sandbox in which `[services]` run beside each command that may need them. See docs/guides/environment.md.

    They are processes of the command's own sandbox, so they share its network and limits, and end with it.
    """

    config: Config
    _ports_in_use: set[int] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        _require_sound(self.config)

    async def run(self, command: Command) -> Exit:
        if not command.gets_services or only_handles_files(command.script):
            return await self.inner.run(command)
        with host_failures(), ExitStack() as closing:
            folder = Path(tempfile.mkdtemp(prefix=".services-", dir=command.workspace.parent))
            closing.callback(paths.remove_tree, folder)
            mount = Mount(folder, _SEEN, writable=True)
            seen, variables = self.seen_at(mount), dict[str, str]()
            shutil.copyfile(_START, folder / _START.name)
            for name, service in self.config.services.items():
                port = closing.enter_context(self._port_for(service))
                variables |= _lay_out(service, folder / name, seen / name, port)
            # An agent may have broken the service's own code, and needs its commands to mend that.
            otherwise = ":" if command.owner else f"exit {_NOT_RUN}"
            if command.holds_jobs:  # It ends too late to tell the agent, so `run-jobs` does.
                otherwise = f"export SHOAL_FAILED_SERVICES={word(seen)}"
            exports = "".join(f"export {word(f'{name}={value}')}; " for name, value in variables.items())
            is_confined = self.config.sandbox != "none"
            start = f'"$BASH" {word(seen / _START.name)} {word(seen)} {"yes" if is_confined else "no"}'
            # On the script's first line, so that bash's messages keep their line numbers.
            script = f"{exports}{start} </dev/null >/dev/null 2>&1 || {otherwise}; {command.script}"
            ended = await self.inner.run(replace(command, script=script, mounts=[*command.mounts, mount]))
            if not (failure := self._failure(folder)):
                return ended
            with command.output.open("ab") as output:
                output.write(encode(f"\n[{failure}]\n" if command.owner else failure))
            return ended if command.owner else Exit(_NOT_RUN, NO_SERVICE)

    @contextmanager
    def _port_for(self, service: ServiceConfig) -> Iterator[int | None]:
        """The service's port. On the machine's network the given one may be another command's, or the user's."""
        if not service.port or not _shares_network(self.config):
            yield service.port
            return
        while (port := _free_port()) in self._ports_in_use:
            pass
        self._ports_in_use.add(port)
        try:
            yield port
        finally:
            self._ports_in_use.remove(port)

    def _failure(self, folder: Path) -> str:
        for name in self.config.services:
            with suppress(OSError, ToolError, ValueError):
                text = paths.read_file(folder, f"{name}/failure", _MOST_FAILURE).decode(errors="replace")
                how, _, log = text.partition("\n")
                return f"The service {name} {how}. Its log:\n{log.strip() or '(empty)'}"
        return ""


def _lay_out(service: ServiceConfig, folder: Path, seen: Path, port: int | None) -> dict[str, str]:
    """Write what `start-services` reads. Returns the service's variables."""
    values = {"port": str(port), "data": str(seen / "data")}
    (folder / "data").mkdir(mode=0o700, parents=True)
    listens = f"{{ : </dev/tcp/127.0.0.1/{port} || : </dev/tcp/::1/{port}; }} 2>/dev/null || exit\n" if port else ""
    files = {
        "command": _filled(service.command, values, lambda _, value: shlex.quote(value)),
        "ready": listens + _filled(service.ready or ":", values, lambda _, value: shlex.quote(value)),
        "seconds": str(math.ceil(service.timeout)),
    }
    for name, text in files.items():
        (folder / name).write_bytes(encode(text))
    return {
        name: _filled(text, values, lambda quote, value: quote + value + quote) for name, text in service.env.items()
    }


def _filled(text: str, values: Mapping[str, str], write: Callable[[str, str], str]) -> str:
    """`text` with its placeholders filled. `write` is given the quote around each, and its value."""
    return _PLACEHOLDER.sub(lambda found: write(found[1], values[found[2]]), text)


def _shares_network(config: Config) -> bool:
    return config.network or config.sandbox == "none"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _has_port(text: str) -> bool:
    return any(found[2] == "port" for found in _PLACEHOLDER.finditer(text))


def _require_sound(config: Config) -> None:
    ports: dict[int, str] = {}
    for name, service in config.services.items():
        variables = " ".join(service.env.values())
        if not service.port and not service.ready:
            raise UsageError(f"Nothing says when services.{name} is ready.", "Give it a `port`, or a `ready` command.")
        if not service.port and _has_port(f"{service.command} {service.ready} {variables}"):
            raise UsageError(f"services.{name} uses {{port}}, and has no `port`.", "Give it one, as in port = 6379.")
        if service.port and (other := ports.setdefault(service.port, name)) != name:
            raise UsageError(f"services.{other} and services.{name} both have port {service.port}.", "Change one.")
        is_movable = _has_port(variables) and (_has_port(service.command) or "PORT" in service.env)
        is_on_own_socket = not service.port and "{data}" in variables
        if _shares_network(config) and not (is_movable or is_on_own_socket):
            setting = 'sandbox = "none"' if config.sandbox == "none" else "network = true"
            raise UsageError(
                f"With {setting}, commands share this machine's ports, so tests that look for services.{name} on a "
                "fixed one could reach another command's server, or your own.",
                "Give it a `port`, and write {port} in its `command` and in the `env` by which tests find it. "
                "Or give commands a network of their own: `allow_hosts` still lets them download.",
            )
