import os
import pwd
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from shoal.config.schema.programs import locate_program
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.sandbox.mounts.hidden_libraries import LIBRARY, library_copies
from shoal.sandbox.mounts.project_tools import ProjectTools
from shoal.sandbox.mounts.toolchains import resolved, toolchain_paths

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix", "/gnu/store"),
    "/sys/devices/system",  # where programs count the processors
)
_SYSTEM_SETTINGS = ("/etc", "/usr/etc", "/usr/local/etc")
_REPLACED = (Path("/tmp"), Path("/proc"), Path("/dev"))
# Files that hold credentials even when everyone may read them, below a settings folder, a toolchain or the home.
_CREDENTIALS = (
    *("pip.conf", "xdg/pip", "uv/uv.toml", ".pypirc", "condarc", ".condarc", "conda/.condarc"),
    *("npmrc", ".npmrc", "etc/npmrc", "credentials", "credentials.toml", ".git-credentials", "netrc", ".netrc"),
    *(".ssh", ".gnupg", ".aws", ".kube", ".docker", ".cargo/credentials", ".cargo/credentials.toml"),
)
_CREDENTIAL_FILES = (
    *("GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
"""Variables that name a cloud's credentials, which may lie in a folder that commands see, such as /etc."""
_SYSTEM_SECRETS = (
    *("ssh", "ssl/private", "pki/tls/private", "letsencrypt", "environment", "gitconfig"),
    *("apt/auth.conf", "apt/auth.conf.d", "docker", "kubernetes"),
)
# A home's general-purpose folders: a toolchain may lie inside one, but none is a toolchain.
_PERSONAL = (".local", ".local/share", ".config", ".cache")
_MOST_LINKS = 40


@dataclass(frozen=True)
class Layer:
    """One mount: `show` is the host's path read-only, `mask` is empty in its place, `link` leads to `points_to`."""

    path: Path
    kind: Literal["show", "mask", "link"]
    points_to: str = ""


@dataclass(frozen=True)
class Share:
    """A shared path: `source` appears at `path` below the workspace, without the `masks` below it."""

    path: PurePath
    source: Path
    masks: tuple[PurePath, ...]
    takes_writes: bool = True
    """Writes stay private to the workspace. What `read` names takes none."""


@dataclass(frozen=True)
class MountPlan:
    """The host's files that a command sees. This is worked out once for a run."""

    checkout: Path
    layers: tuple[Layer, ...]
    """Outer ones first. No path passes through a symlink or lies in the checkout."""
    shares: tuple[Share, ...]
    written: tuple[Path, ...] = ()
    """The shown layers that take private writes where there are overlays."""


def plan_mounts(
    config: Config,
    checkout: Path,
    shared: Sequence[str],
    hidden: Sequence[Path],
    variables: Mapping[str, str],
    environ: Mapping[str, str],
    own: ProjectTools,
) -> MountPlan:
    """The mounts of a run. `variables` are those that commands get, and `environ` the user's."""
    root = resolved(checkout)
    if _holds(root, [*_REPLACED, Path("/usr"), Path("/etc")]):
        raise UsageError(f"The repository cannot be {root} itself.", "Move it into a folder of its own.")
    homes = _homes(variables)
    libraries = [entry.removeprefix(LIBRARY) for entry in config.hide if entry.startswith(LIBRARY)]
    paths = (Path(entry) for entry in config.hide if not entry.startswith(LIBRARY))
    secret = [resolved(path) for path in (*hidden, *paths)]
    asked = [_readable(entry, root, homes, secret) for entry in config.read]
    borrowed = [
        *shared,
        *(str(resolved(path).relative_to(root)) for path in asked if resolved(path).is_relative_to(root)),
    ]
    shares = _shares(borrowed, shared, root, homes, secret)

    state = [resolved(home / ".local/state") for home in homes]
    too_wide = [*homes, *_REPLACED, *(resolved(home / name) for home in homes for name in _PERSONAL)]
    found = (locate_program(each.command[0], environ) for each in config.programs.values() if each.command)
    programs = [Path(path) for path in found if path]
    tools = [
        path
        for path in (*toolchain_paths(variables, [root / share.path for share in shares], programs), *own.shown)
        if not _holds(resolved(path), too_wide) and not _within(resolved(path), state)
    ]
    wanted = [*map(Path, _SYSTEM), *tools, *asked, *([Path("/etc/resolv.conf")] if config.network else [])]
    if config.image:
        tools, wanted = [], asked
    wanted = [path for path in wanted if os.path.exists(path) and not _within(resolved(path), secret)]
    shown = {resolved(path) for path in wanted}
    if libraries:
        secret += map(resolved, library_copies(libraries, [*shown, *(share.source for share in shares)]))
        shares = _shares(borrowed, shared, root, homes, secret)

    named = (Path(path) for name in _CREDENTIAL_FILES if (path := environ.get(name)) and os.path.isfile(path))
    masked = {*homes, *state, *_system_secrets(), *map(resolved, named)}
    for folder in {*homes, *map(resolved, tools), *map(resolved, asked), *map(Path, _SYSTEM_SETTINGS)}:
        masked.update(resolved(folder / name) for name in _CREDENTIALS if os.path.exists(folder / name))
    # The user may ask for a credentials file by name; nothing reveals the run's own state.
    masked = {path for path in masked.difference(map(resolved, asked)) if not _is_empty_file(path)}.union(secret)

    layers = [Layer(path, "mask") for path in masked] + [Layer(path, "show") for path in shown - masked]
    layers += {link for path in [checkout.absolute(), *wanted] for link in _links(path)}
    needed = _needed(layer for layer in layers if not layer.path.is_relative_to(root))
    return MountPlan(
        root, needed, shares, tuple(path for path in map(resolved, own.written) if Layer(path, "show") in needed)
    )


def _needed(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    """The layers that matter: a mask does only below something shown, and the other kinds only where nothing is."""
    kept: dict[Path, Layer] = {}
    for layer in sorted(layers, key=lambda layer: layer.path.parts):
        above = next((kept[parent] for parent in layer.path.parents if parent in kept), None)
        if (above is not None and above.kind == "show") == (layer.kind == "mask"):
            kept[layer.path] = layer
    return tuple(layer for layer in kept.values() if not _within(layer.path, [Path("/proc"), Path("/dev")]))


def _shares(
    paths: Sequence[str], writable: Sequence[str], root: Path, homes: Sequence[Path], secret: Sequence[Path]
) -> tuple[Share, ...]:
    shares: list[Share] = []
    for path in sorted(set(map(PurePath, paths))):
        if path.is_absolute() or not path.parts or ".." in path.parts or ".git" in path.parts:
            raise UsageError(
                f"{str(path)!r} cannot be shared with agents.",
                "Name a file or folder inside the repository and outside .git; list other folders under `read`.",
            )
        source = resolved(root / path)
        private = _holds(source, [root, *homes]) or _within(source, secret)
        if os.path.exists(source) and not private and not _within(path, [share.path for share in shares]):
            # Tox logs the variables that each of the user's commands had.
            logs = [*source.glob("log"), *source.glob("*/log")] if path.name == ".tox" else []
            hidden = [*secret, *map(resolved, logs)]
            masks = tuple(inner.relative_to(source) for inner in hidden if inner.is_relative_to(source))
            shares.append(Share(path, source, masks, path in map(PurePath, writable)))
    return tuple(shares)


def _readable(entry: str, root: Path, homes: Sequence[Path], secret: Sequence[Path]) -> Path:
    path = homes[0] / entry[2:] if homes and entry.partition("/")[0] == "~" else root / entry
    if not os.path.exists(path):
        raise UsageError(f"`read` names {path}, which does not exist.", "Correct the path, or remove it.")
    real = resolved(path)
    if _within(real, secret):
        raise UsageError(
            f"`read` names {path}, which holds Shoal's own state or is hidden.", "Copy what agents need elsewhere."
        )
    if real == root or real in homes or _holds(real, _REPLACED):
        raise UsageError(f"`read` cannot show agents all of {path}.", "Name the folders in it that they need.")
    return path


def _homes(variables: Mapping[str, str]) -> list[Path]:
    names = [variables.get("HOME", "")]
    with suppress(KeyError):  # a container's user may have no entry
        names.append(pwd.getpwuid(os.getuid()).pw_dir)
    homes = [resolved(Path(name)) for name in names if os.path.isabs(name)]
    # Service accounts have homes such as / and /usr/sbin.
    return [home for home in homes if not _holds(home, map(resolved, map(Path, ("/bin", "/sbin", "/usr/sbin"))))]


def _system_secrets() -> Iterator[Path]:
    for settings in _SYSTEM_SETTINGS:
        yield from (resolved(Path(settings, name)) for name in _SYSTEM_SECRETS if os.path.exists(f"{settings}/{name}"))
        yield from privileged_files(resolved(Path(settings)))


def privileged_files(top: Path) -> Iterator[Path]:
    """What this user can read below `top` and others cannot. For root, that is every secret there."""
    waiting = [str(top)]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as items:
            for item in items:
                with suppress(OSError):
                    if item.is_symlink():  # Everyone may read a link, and most of /etc is links.
                        continue
                    if item.is_dir():
                        waiting.append(item.path)
                    if not item.stat().st_mode & stat.S_IROTH and os.access(item.path, os.R_OK):
                        yield Path(item.path)


def _links(path: Path) -> Iterator[Layer]:
    """Each symlink that the kernel follows on its way to `path`."""
    here, ahead, followed = Path("/"), list(path.parts), 0
    while ahead and followed < _MOST_LINKS:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if os.path.islink(step):
            target = os.readlink(step)
            yield Layer(step, "link", target)
            ahead[:0] = PurePath(target).parts
            followed += 1
        else:
            here = step


def _is_empty_file(path: Path) -> bool:
    """Whether `path` is an empty file. Masking one would only cost each command a mount."""
    return os.path.isfile(path) and os.path.getsize(path) == 0


def _within(path: PurePath, folders: Iterable[PurePath]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _holds(folder: PurePath, paths: Iterable[PurePath]) -> bool:
    return any(path.is_relative_to(folder) for path in paths)
