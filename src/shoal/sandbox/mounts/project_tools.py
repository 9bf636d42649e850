"""What uv, Poetry, tox, pnpm, Yarn, Maven and Gradle need in order to use what the user has installed and downloaded.

Only downloads are shown. The settings beside them, which can hold passwords, are not.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from shoal.config.schema.run import Config
from shoal.project.files import folders_upwards, read_text
from shoal.project.python_environment import project_venv, sources_of_copies
from shoal.sandbox.base import Command, Exit, Sandbox, Wrapper
from shoal.sandbox.mounts.mountpoints import make_link
from shoal.sandbox.mounts.ripgrep import own_ripgrep
from shoal.sandbox.process.environment import HOME_IN_SCRATCH
from shoal.sandbox.process.runner import host_failures

_HOME = PurePath(HOME_IN_SCRATCH)
_OWN_PROGRAMS = _HOME / ".shoal-bin"
# An sdist would be built again on installing it, with downloads. A wheel is built by what tox has in .pkg.
_TOX_OFFLINE = ("package=wheel", "wheel_build_env=.pkg")
_TOX_PASSES = "pass_env+=PYTEST_ADDOPTS"


@dataclass
class ProjectTools:
    """The variables, folders and links that a project's tools get in a sandbox."""

    variables: dict[str, str] = field(default_factory=dict)
    """Variables that replace the user's."""
    shown: list[Path] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)
    """The folders of `shown` that tools write to, and that therefore take private writes where there are overlays."""
    links: dict[PurePath, Path] = field(default_factory=dict)
    """Symlinks to make in a command's home."""
    in_home: dict[str, str] = field(default_factory=dict)
    """Variables that name a folder in a command's home."""
    sources: list[PurePath] = field(default_factory=list)
    """Folders of the workspace that Python must search before its installed packages."""
    ripgrep: Path | None = None
    """An `rg` for agents, where the user has none. The check goes without, as it does for the user."""

    def around(self, sandbox: Sandbox) -> Sandbox:
        return _WithTools(sandbox, self) if self.in_home or self.sources or self.ripgrep else sandbox


def project_tools(
    config: Config, checkout: Path, subfolder: str, shared: Sequence[str], environ: Mapping[str, str]
) -> ProjectTools:
    downloads = config.network or bool(config.allow_hosts)
    tools, home = ProjectTools(), Path(environ.get("HOME", os.devnull))
    folders = folders_upwards(checkout, subfolder)

    def has(*names: str) -> bool:
        return any(any(folder.glob(f"{inner}{name}")) for folder in folders for inner in ("", "*/") for name in names)

    if shared or not (config.setup and downloads):  # Otherwise setup makes the environment.
        _python(tools, checkout, subfolder, shared, environ)
    tools.sources = list(dict.fromkeys([*_own_python_path(checkout, subfolder, environ), *tools.sources]))
    if has("pyproject.toml") and not (downloads or config.allow_installs):
        tools.variables["UV_OFFLINE"] = "1"
    if any(PurePath(path).name == ".tox" for path in shared):
        _tox(tools, folders, downloads)
    if has("package.json") and not (downloads or config.allow_installs):
        _node(tools, home, environ, has_pnp=has(".pnp.cjs"))
    if has("pom.xml"):
        _maven(tools, home)
    if has("*.gradle", "*.gradle.kts"):
        _gradle(tools, Path(environ.get("GRADLE_USER_HOME") or home / ".gradle"))
    if not shutil.which("rg", path=environ.get("PATH")) and (ripgrep := own_ripgrep()):
        tools.ripgrep = ripgrep
        tools.shown.append(ripgrep)
    for name in environ.keys() & config.env:  # What the user passes on by name is theirs to set.
        tools.variables.pop(name, None)
        tools.in_home.pop(name, None)
        if name == "PYTHONPATH":
            tools.sources = []
    return tools


def _python(
    tools: ProjectTools, checkout: Path, subfolder: str, shared: Sequence[str], environ: Mapping[str, str]
) -> None:
    venv = project_venv(checkout, subfolder, environ)
    if venv and venv.is_relative_to(checkout) and str(venv.relative_to(checkout)) not in shared:
        return
    if venv and not venv.is_relative_to(checkout):
        path = f"{venv}/bin:{environ.get('PATH', os.defpath)}"
        tools.variables |= {"PATH": path, "VIRTUAL_ENV": str(venv), "UV_PROJECT_ENVIRONMENT": str(venv)}
        tools.written.append(venv)
    if venv:  # Otherwise uv would build the project again, since the workspace's files are newer.
        tools.variables["UV_NO_SYNC"] = "1"
    if in_use := venv or environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX"):
        tools.sources = [folder.relative_to(checkout) for folder in sources_of_copies(Path(in_use), checkout)]


def _own_python_path(checkout: Path, subfolder: str, environ: Mapping[str, str]) -> list[Path]:
    """The folders of the checkout that the user has on PYTHONPATH."""
    entries = environ["PYTHONPATH"].split(":") if environ.get("PYTHONPATH") else []
    folders = (Path(os.path.realpath(checkout / subfolder / entry)) for entry in entries)
    return [folder.relative_to(checkout) for folder in folders if folder.is_relative_to(checkout)]


def _tox(tools: ProjectTools, folders: Sequence[Path], downloads: bool) -> None:
    text = "".join(read_text(folder / name) for folder in folders for name in ("tox.ini", "tox.toml", "pyproject.toml"))
    is_toml = not re.search(r"(?m)^\s*\[(testenv|tox)[]:]", text)
    table = "env_run_base" if is_toml else "testenv"
    has_own_way = re.search(r"(?m)^\s*package\s*=\s*\W?(wheel|editable|skip|external)", text)
    settings = [_TOX_PASSES, *(() if downloads or has_own_way else _TOX_OFFLINE)]
    prefixes = [f"{table}.", *["tool.tox.env_run_base."] * is_toml]
    tools.variables["TOX_OVERRIDE"] = ";".join(f"{prefix}{setting}" for prefix in prefixes for setting in settings)


def _node(tools: ProjectTools, home: Path, environ: Mapping[str, str], has_pnp: bool) -> None:
    # Pnpm would download the version that package.json names, and install again before each script.
    tools.variables |= {
        "COREPACK_ENABLE_NETWORK": "0",
        "npm_config_manage_package_manager_versions": "false",
        "pnpm_config_pm_on_fail": "ignore",
        "pnpm_config_verify_deps_before_run": "false",
    }
    cache = Path(environ.get("XDG_CACHE_HOME") or home / ".cache")
    if os.path.isdir(corepack := Path(environ.get("COREPACK_HOME") or cache / "node/corepack")):
        tools.variables["COREPACK_HOME"] = str(corepack)
        tools.shown.append(corepack)
    usual = Path(environ["XDG_DATA_HOME"], "yarn/berry") if environ.get("XDG_DATA_HOME") else home / ".yarn/berry"
    if has_pnp and os.path.isdir(yarn := Path(environ.get("YARN_GLOBAL_FOLDER") or usual, "cache")):
        tools.shown.append(yarn)


def _maven(tools: ProjectTools, home: Path) -> None:
    settings = re.sub(r"(?s)<!--.*?-->", "", read_text(home / ".m2/settings.xml"))
    chosen = re.search(r"<localRepository>\s*(.*?)\s*</", settings)
    repository = Path(chosen[1].replace("${user.home}", str(home))) if chosen else home / ".m2/repository"
    if os.path.isdir(repository):
        tools.shown.append(repository)
        tools.written.append(repository)
        tools.links[PurePath(".m2/repository")] = repository
    if os.path.isdir(wrappers := home / ".m2/wrapper/dists"):
        tools.shown.append(wrappers)
        tools.links |= {PurePath(".m2/wrapper/dists", each.name): each for each in wrappers.iterdir()}
    tools.in_home["MAVEN_USER_HOME"] = ".m2"
    # Maven refuses a jar that came from a mirror of which it has not been told, unless it finds no note of that.
    tools.variables["MAVEN_OPTS"] = "-Daether.enhancedLocalRepository.trackingFilename=_shoal.repositories"


def _gradle(tools: ProjectTools, own: Path) -> None:
    tools.in_home["GRADLE_USER_HOME"] = ".gradle"
    if os.path.isdir(modules := own / "caches/modules-2"):
        tools.variables["GRADLE_RO_DEP_CACHE"] = str(modules.parent)
        tools.shown.append(modules)
    # The wrapper and Gradle take locks beside these, so the folders above them are the command's own.
    for pattern in ("wrapper/dists/*/*/*", "jdks/*"):
        found = [each for each in own.glob(pattern) if each.is_dir() or each.suffix == ".ok"]
        tools.shown += found
        tools.links |= {".gradle" / each.relative_to(own): each for each in found}


@dataclass(frozen=True)
class _WithTools(Wrapper):
    """Gives commands the parts of `tools` that depend on where their workspace and home are."""

    tools: ProjectTools

    async def run(self, command: Command) -> Exit:
        if command.is_reference:
            return await self.inner.run(command)
        tools, (root, scratch) = self.tools, self.roots(command.workspace, command.scratch)
        with host_failures():
            for link, target in tools.links.items():
                make_link(command.scratch, _HOME / link, str(target))
            if tools.ripgrep and command.owner:
                make_link(command.scratch, _OWN_PROGRAMS / "rg", str(tools.ripgrep))
                command = replace(command, programs=[*command.programs, scratch / _OWN_PROGRAMS])
        env = {name: str(scratch / _HOME / folder) for name, folder in tools.in_home.items()}
        if "MAVEN_OPTS" in tools.variables:  # Java takes the home from the system's list of users.
            env["MAVEN_OPTS"] = f"{tools.variables['MAVEN_OPTS']} -Duser.home={scratch / _HOME}"
        if tools.sources:
            env["PYTHONPATH"] = ":".join(str(root / folder) for folder in tools.sources)
        return await self.inner.run(replace(command, env={**env, **command.env}))
