"""Which folders the programs on PATH need in order to run."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

# Toolchains that look for themselves in the home, which a command does not have: variable, usual place.
_IN_HOME = (
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("NVM_DIR", ".nvm"),
    ("RUSTUP_HOME", ".rustup"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
)
_WHOLE = (*(name for name, _ in _IN_HOME), "JAVA_HOME", "GOROOT", "GOMODCACHE")
HOME_VARIABLES = (*_WHOLE, "CARGO_HOME")

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# Any one of these shows that the folder above `bin` is an installation, and not somebody's project.
_SIGNS = (
    "conda-meta",
    "lib/python3*/os.py",
    "lib/pypy3*",
    "lib/node_modules",
    "include/node",
    "lib/rustlib",
    "pkg/tool",
    "lib/jrt-fs.jar",
    "lib/maven-core-*.jar",
    "lib/gradle-*.jar",
    "lib/ruby",
    "lib/perl5",
    "lib/gcc",
    "lib/clang",
    "share/cmake-*",
    "libexec/pyenv",
    "libexec/rbenv",
    "Cellar",
)
_VENV_PARTS = ("pyvenv.cfg", "bin", "lib", "lib64", "include", "share")
_SYSTEM_PROGRAMS = (Path("/usr/bin"), Path("/usr/sbin"), Path("/bin"), Path("/sbin"))


def home_defaults(environ: Mapping[str, str], *, network: bool) -> dict[str, str]:
    """Variables that lead toolchains back to where they are installed, once HOME points elsewhere."""
    if not environ.get("HOME"):
        return {}
    home = Path(environ["HOME"])
    places = list(_IN_HOME)
    if not network:
        places += [("CARGO_HOME", ".cargo"), ("GOMODCACHE", "go/pkg/mod")]
    found = {name: str(home / place) for name, place in places if os.path.isdir(home / place)}
    if _site_packages(home / ".local"):
        found["PYTHONUSERBASE"] = str(home / ".local")
    if "CARGO_HOME" in found:
        found["CARGO_NET_OFFLINE"] = "true"
    return found


def toolchain_paths(variables: Mapping[str, str], shared: Iterable[Path], programs: Iterable[Path] = ()) -> list[Path]:
    """Paths to show read-only, with their symlinks unresolved. The caller drops those that are missing or private."""
    paths = [Path(variables[name]) for name in _WHOLE if name in variables]
    paths += [Path(value) for name, value in variables.items() if name.endswith(("_CERT_FILE", "_BUNDLE", "_CERTS"))]
    if "CARGO_HOME" in variables:
        paths += [Path(variables["CARGO_HOME"], cache) for cache in ("registry", "git")]
    if "PYTHONUSERBASE" in variables:
        paths += _site_packages(Path(variables["PYTHONUSERBASE"]))
    for program in programs:  # Not on PATH, so what lies beside them is the user's own.
        paths += [program, *_needed_from(resolved(program.parent)), *_needed_from(resolved(program).parent)]

    waiting = [Path(entry) for entry in variables["PATH"].split(":") if os.path.isabs(entry)]
    waiting += [folder / "bin" for folder in shared if os.path.isfile(folder / "pyvenv.cfg")]
    searched = set(_SYSTEM_PROGRAMS)
    while waiting:
        folder = waiting.pop()
        if folder in searched or not os.access(folder, os.R_OK | os.X_OK) or not folder.is_dir():
            continue
        searched.add(folder)
        paths += [folder, *_installation(resolved(folder)), *_linked_programs(folder)]
        waiting += _base_interpreter(resolved(folder).parent)
    return [path for path in dict.fromkeys(paths) if path.is_absolute()]


def _linked_programs(folder: Path) -> Iterator[Path]:
    links = [link for link in folder.iterdir() if os.path.islink(link) and _is_program(link)]
    yield from links
    for home in {resolved(link).parent for link in links} - {resolved(folder), *_SYSTEM_PROGRAMS}:
        yield from _needed_from(home)


def _needed_from(home: Path) -> Iterator[Path]:
    """The folders that a program in `home` needs."""
    if "node_modules" in home.parts:
        yield Path(*home.parts[: home.parts.index("node_modules") + 1])
    yield from _installation(home)
    for base in _base_interpreter(home.parent):
        yield from (base, *_installation(resolved(base)))


def _installation(folder: Path) -> list[Path]:
    """What belongs with a folder of programs: its prefix if that is a toolchain, and otherwise nothing."""
    prefix = folder.parent
    if folder.name not in _PROGRAM_FOLDERS or prefix.name == ".local" or not os.access(prefix, os.R_OK | os.X_OK):
        return []
    if (prefix / "pyvenv.cfg").is_file():
        # A venv made at the root of a project must not bring the project along.
        return [prefix / part for part in _VENV_PARTS] if (prefix / ".git").exists() else [prefix]
    manages_versions = folder.name == "shims" and ((prefix / "versions").is_dir() or (prefix / "installs").is_dir())
    return [prefix] if manages_versions or any(any(prefix.glob(sign)) for sign in _SIGNS) else []


def _base_interpreter(venv: Path) -> list[Path]:
    if not os.access(venv / "pyvenv.cfg", os.R_OK):
        return []
    lines = (line.partition("=") for line in os.fsdecode((venv / "pyvenv.cfg").read_bytes()).splitlines())
    homes = [Path(value.strip()) for key, _, value in lines if key.strip() == "home"]
    # The file may come from the repository, which must not choose what agents see.
    return [home for home in homes if home.is_absolute() and _has_python(home)]


def _has_python(folder: Path) -> bool:
    return os.path.isdir(folder) and any(map(_is_program, [*folder.glob("python*"), *folder.glob("pypy*")]))


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _site_packages(base: Path) -> list[Path]:
    return sorted(base.glob("lib/python*/site-packages")) if os.path.isdir(base) else []


def resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))
