import asyncio
import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.sandbox.base import Command, Exit, Mount, Sandbox
from shoal.sandbox.bubblewrap.probe import find_program
from shoal.sandbox.mounts.paths import closed_after, remove_tree
from shoal.sandbox.process.launch import launch, word, words
from shoal.sandbox.process.runner import host_failures
from shoal.workspace.case_runner import CaseRunner, Inputs, Observation
from shoal.workspace.reference.locate import find_original
from shoal.workspace.reference.stub_server import StubCall, StubServer, duplicate, end_tasks, stub

# A list of what may pass, since many variables besides LD_PRELOAD make a program load its caller's code.
_PASSED = ("HOME", "TMPDIR", "TZ", "LANG", "LANGUAGE", "TERM", "COLUMNS", "LINES", "NO_COLOR", "POSIXLY_CORRECT")
_LOCALE = re.compile(r"LC_[A-Z]+")


class Reference:
    """A program that agents can run, and cannot read. docs/guides/reference-program.md says how far that holds."""

    def __init__(self, config: Config, folder: Path, checkout: Path, environ: Mapping[str, str]) -> None:
        _require_sandbox(config)
        program = (config.reference.program or "").strip()
        self.name = Path(program).name
        self.hidden = find_original(program, checkout, environ)
        """What no other sandbox may show."""
        self.variables = set(_PASSED)
        """The variables that pass from an agent's shell to the program. Cases add the ones that they set."""
        self._folder = folder / "reference"
        self._program = Mount(self._folder / "program", self.hidden[0])
        self._bash = find_program("bash", environ)
        self._most_processes = config.limits.processes
        with self.hidden[0].open("rb") as file:
            self._is_script = file.read(4) != b"\x7fELF"
        # An empty or relative entry would load libraries from the caller's folder.
        libraries = environ.get("LD_LIBRARY_PATH", "").split(":")
        safe = [each for each in libraries if os.path.isabs(each) and not Path(each).is_relative_to(checkout)]
        self._env = {"LD_LIBRARY_PATH": ":".join(safe)} if any(libraries) else {}

    def pass_variables(self, names: Iterable[str]) -> None:
        self.variables.update(names)

    async def start(self) -> None:
        _require_duplication(self._bash)
        remove_tree(self._folder)
        with host_failures():
            self._folder.mkdir(mode=0o700)
            shutil.copyfile(self.hidden[0], self._program.source)
            # No sandbox has the capability to read it, or a mount through which to change its mode.
            self._program.source.chmod(0o555 if self._is_script else 0o111)

    async def close(self) -> None:
        remove_tree(self._folder)

    async def run_with_stub(self, sandbox: Sandbox, command: Command) -> Exit:
        """Run an agent's command with `reference` on its PATH."""
        mount = Mount(self._folder / secrets.token_hex(8), Path("/shoal/reference"))
        seen, serving = sandbox.seen_at(mount), []

        def listen(top: int) -> None:
            server = StubServer(top, self._most_processes, partial(self._call, sandbox, command))
            serving.append(asyncio.create_task(server.serve(mount.source / "calls")))

        try:
            with host_failures():
                mount.source.mkdir()
                os.mkfifo(mount.source / "calls", 0o600)
                (mount.source / "reference").write_text(stub(self._bash, seen / "calls"))
                (mount.source / "reference").chmod(0o555)
            mounts = [*command.mounts, mount]
            return await sandbox.run(replace(command, mounts=mounts, programs=[seen], on_start=listen))
        finally:
            await end_tasks(serving)
            remove_tree(mount.source)
            for failed in (task for task in serving if not task.cancelled()):
                with host_failures():
                    failed.result()

    async def observe(self, sandbox: Sandbox, inputs: Inputs, timeout: float) -> Observation:
        """Run one case, with nothing of any agent's in sight."""
        top = self._folder / secrets.token_hex(8)
        runner = CaseRunner(sandbox, top / "files", "", top / "scratch", top)
        try:
            with host_failures():
                runner.files.mkdir(parents=True)
                runner.scratch.mkdir()
            return await runner.observe("", self._exec(sandbox), inputs, timeout, partial(self._with_program, sandbox))
        finally:
            remove_tree(top)

    async def _call(self, sandbox: Sandbox, caller: Command, call: StubCall) -> Exit:
        env = {name: value for name, value in call.env.items() if name in self.variables or _LOCALE.fullmatch(name)}
        program = f"{self._exec(sandbox)} {words(call.arguments)}"
        script = f"unset ${{!LC_*}} {words(sorted(self.variables))}\n"
        script += launch(program, call.descriptors, call.folder, call.umask, env)
        command = replace(
            caller,
            script=script,
            subfolder="",
            output=Path(os.devnull),
            env={},
            descriptors=list(call.descriptors.values()),
            is_nested=True,
        )
        return await sandbox.run(self._with_program(sandbox, command))

    def _exec(self, sandbox: Sandbox) -> str:
        return f"-a {word(self.name)} {word(sandbox.seen_at(self._program))}"

    def _with_program(self, sandbox: Sandbox, command: Command) -> Command:
        sealed = None if self._is_script else sandbox.seen_at(self._program)
        return replace(
            command, mounts=[*command.mounts, self._program], env={**command.env, **self._env}, sealed=sealed
        )


def _require_sandbox(config: Config) -> None:
    if config.sandbox in ("podman", "docker"):
        raise UsageError(
            "A reference program cannot work in a container, where nothing stops it from reading its own memory.",
            'Set sandbox = "bubblewrap", or use recorded cases.',
        )
    if config.sandbox == "none":
        raise UsageError(
            'A reference program cannot work with sandbox = "none", because nothing would hide it from agents.',
            "Remove one of the two settings.",
        )
    if config.workspaces == "overlay":
        raise UsageError(
            'A reference program cannot work with workspaces = "overlay": two sandboxes cannot mount one overlay.',
            'Set workspaces = "plain".',
        )


def _require_duplication(bash: Path) -> None:
    child = subprocess.Popen([bash, "--norc", "-c", "read"], stdin=subprocess.PIPE, env={})
    try:
        with child, closed_after(os.pidfd_open(child.pid)) as process:
            os.close(duplicate(process, 0))
    except (OSError, AttributeError) as error:
        raise UsageError(
            f"A reference program needs the system call pidfd_getfd, which fails here ({error}).",
            "It takes Linux 5.6, kernel.yama.ptrace_scope at 0 or 1, and no seccomp filter against it.",
        ) from error
