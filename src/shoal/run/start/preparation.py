import glob
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha1
from importlib.resources import files
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.protocols import Workspaces
from shoal.core.text import listed, one_line
from shoal.core.work import Change
from shoal.git.checkout import ignored_paths
from shoal.git.tree import Tree
from shoal.journal.events import RunCreated
from shoal.judge.copies import fresh_copy
from shoal.project.build_output import BuildOutput, as_build_output
from shoal.project.dependencies.changes import Read, content
from shoal.project.dependencies.installers import Installers
from shoal.project.dependencies.installing import Installation
from shoal.project.extensions import BUILD_SETTINGS, SOURCES, declares_any, find_extensions
from shoal.project.rebuilding import Rebuild
from shoal.project.registries.search import find_registries
from shoal.run.start.own_commands import OwnCommands, checks_of
from shoal.sandbox.base import Sandbox
from shoal.sandbox.mounts.prepared import Prepared
from shoal.sandbox.network.registry_relay import RegistryRelay
from shoal.workspace.manifests import manifest_patterns

_BUILDS = re.compile(
    r"\bbuild_ext\b|\bsetup\.py +(develop|install)|\bcythonize\b|\bmaturin +develop|\bnode-gyp\b|\bnapi +build"
    r"|\bpip[\d.]*\b[^;&|\n]* install\b[^;&|\n]* (-e *|--editable[ =])?['\"]?\.(\[|['\"]?\s|['\"]?$)"
    r"|\b(uv +sync|poetry +install|npm +(ci|install|rebuild))\b"
)
_AMONG_TESTS = re.compile(r"(^|/)(tests?|testdata|fixtures)/")
_OUTPUT = 8000


class Preparation:
    """What Shoal adds to `setup`: installing dependencies where that is allowed, and building compiled extensions.

    It is worked out for each session and not stored, so that a resumed run can be allowed to install.
    """

    def __init__(
        self,
        config: Config,
        created: RunCreated,
        start: Tree,
        read: Read,
        shared: Sequence[str],
        folder: Path,
        environ: Mapping[str, str],
        on_cluster: bool = False,
    ) -> None:
        """`folder` is the run's own."""
        if on_cluster and config.allow_installs:
            raise UsageError(
                "--allow-installs cannot use a cluster: your registries' credentials are not sent to its nodes.",
                "Leave out --ray, or install with a `setup` command and allow_hosts.",
            )
        root, subfolder, setup = Path(created.repo), created.subfolder, config.setup or ""
        self._start, self._subfolder, self._finder = start, subfolder, OwnCommands(start, read)
        self.commands = self._finder.of(config, subfolder)
        """All that the user's `setup` and check come to run."""
        self._given, self._files, self._read, self._environ = config, folder / "preparation", read, environ
        shutil.rmtree(self._files, ignore_errors=True)
        self.installation = None
        if config.allow_installs:
            by_user = Installers(self.commands, start, read).ecosystems & {"python", "node"}
            self.installation = Installation(start, read, subfolder, checks_of(config), shared, by_user)
        found = find_extensions(root, subfolder, start, read, ignored_paths(root), shared, environ)
        self._is_native = bool(found) or bool(self.installation and declares_any(start, subfolder, read))
        self._modules = [f"/{glob.escape(path)}" for each in found for path in each.modules]
        binaries = [path for each in found for path in each.binaries]
        others = (path for path in shared if not any(each.is_relative_to(root / path) for each in binaries))
        self.stale_outputs = list(filter(None, map(self.unbuilt_output, others)))
        """Build output that is shared, and that nothing builds again."""
        if any(_BUILDS.search(each.text) for each in self.commands):
            found = []
        # Verdicts are stored by these settings, so a build that was given up under them stays so.
        reasons = folder / "not-rebuilt" / sha1(f"{setup} {config.allow_installs} {on_cluster}".encode()).hexdigest()
        self._rebuilds = [
            Rebuild(each, root, self._files / str(number), reasons / str(number)) for number, each in enumerate(found)
        ]
        self._adds_steps = bool(self.installation or self._rebuilds) and not on_cluster
        if self._adds_steps:
            shutil.copytree(str(files("shoal.project") / "scripts"), self._files)
        for each in self._rebuilds:
            if on_cluster:
                each.give_up("A cluster's nodes do not build it.")
            else:
                each.write_files(start, read, config.allow_installs, environ)
        if self.installation:
            built = [each.folder for each in found]
            self.installation.write_plan(self._files / "plan.json", root, created.untested, built, environ)

    @property
    def config(self) -> Config:
        """The config for workspaces and the judge."""
        given, update = self._given, {}
        if self._adds_steps:
            # A score must not compare the user's build with one that has other flags.
            builds = [_at_root(each.script(anew=bool(given.check.score))) for each in self._rebuilds]
            update["setup"] = "\n".join([*self._before_builds(), *builds])
        watched = manifest_patterns(given)
        native = [*SOURCES, *BUILD_SETTINGS, *self._modules]
        patterns = {"manifests": [*watched, *native]} if self._is_native and watched else {}
        return given.model_copy(update={**update, **patterns})

    def around(self, sandbox: Sandbox) -> Sandbox:
        if self.installation:
            return Prepared(sandbox, self._files, self.installation.programs(), self.installation.venv)
        return Prepared(sandbox, self._files) if self._adds_steps else sandbox

    def relay(self, tell: Callable[[str], None]) -> RegistryRelay | None:
        if not (installation := self.installation):
            return None
        names = set(map(posixpath.basename, installation.manifests))
        registries = find_registries(installation.ecosystems, names, self._environ)
        return RegistryRelay(registries, self._files.with_name("registries"), tell)

    async def try_builds(self, workspaces: Workspaces, start: str) -> list[str]:
        """Find out which extensions can be built here, before any verdict. Returns what the user is told."""
        for each in (each for each in self._rebuilds if not each.why_impossible):
            async with fresh_copy(workspaces, Change(start, {}), setup=False) as copy:
                script = "\n".join([*self._before_builds(), _at_root(each.script(anew=True))])
                ended = await copy.run(script, self._given.limits.max_command_time, _OUTPUT)
            if ended.code or ended.killed:
                each.give_up(f"On the starting commit, the build {ended.killed or f'fails: {_cause(ended.output)}'}")
        return [
            f"{listed(each.names, 3)} cannot be rebuilt, so checks use your checkout's, and a change to native "
            f"sources ends in review. {each.why_impossible}"
            if each.why_impossible
            else f"Each workspace builds {listed(each.names, 3)} from its own sources."
            for each in self._rebuilds
        ]

    def unbuilt_output(self, path: str) -> BuildOutput | None:
        """`path` as a build's output, if a build makes it and neither `setup` nor the check runs that build."""
        if self._start.file(path):  # It is a submodule.
            return None
        output = as_build_output(path, self._start, self._read, self._subfolder, self._finder.run_by)
        return output if output and not output.is_rebuilt_by(self.commands) else None

    def installs(self, tree: Tree, manifest: str) -> bool:
        return bool(self.installation and self.installation.covers(tree, manifest))

    def not_rebuilt(self, tree: Tree, paths: Iterable[str]) -> list[str]:
        """The ones among `paths` that are sources of an extension which cannot be built."""
        stale = [each for each in self._rebuilds if each.why_impossible]
        own = (path for path in dict.fromkeys(paths) if stale and not _AMONG_TESTS.search(path))
        return [
            path
            for path in own
            if any(
                each.has_source(path) and not each.was_built_from(path, content(tree, path, self._read))
                for each in stale
            )
        ]

    def why_not_rebuilt(self) -> str:
        reason = next((each.why_impossible for each in self._rebuilds if each.why_impossible), "")
        return f"{reason}\nInstall what the build needs, or give a `setup` command that builds it."

    def _before_builds(self) -> list[str]:
        installing = self.installation.script() if self.installation else ""
        steps = [_at_root(installing)] if installing else []
        return [*steps, f"(\n{self._given.setup}\n) || exit"] if self._given.setup else steps


def _at_root(script: str) -> str:
    return f'(cd "$SHOAL_ROOT" && {script}) || exit'


def _cause(output: str) -> str:
    lines = output.strip().splitlines()
    errors = [line for line in lines if re.search(r"error|not found|No such", line, re.IGNORECASE)]
    return one_line((errors or lines or ["it printed nothing"])[-1], 300)
