import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, msgpack, structs

from shoal.git.command import GitError, git
from shoal.git.pack import write_durably

CONVENTIONS = "shoal-conventions"
"""The file that holds the conventions in a run's repository."""
ATTRIBUTES = ".gitattributes"
_SYSTEM_ATTRIBUTES = Path("/etc/gitattributes")


class Conventions(Struct, frozen=True):
    """What git takes from outside the commits to ignore and convert a checkout's files.

    They are fixed when a run starts, so that a resumed run and a cluster's nodes see the same files.
    """

    excludes: bytes = b""
    """The user's ignore file, and then the repository's `info/exclude`, which outranks it."""
    user_attributes: bytes = b""
    """The system's and the user's attributes, which every .gitattributes outranks."""
    repository_attributes: bytes = b""
    """The repository's `info/attributes`, which outranks every .gitattributes."""
    starting_attributes: dict[bytes, bytes] = {}
    """Each .gitattributes of the starting commit, by its path."""
    autocrlf: str = "false"
    eol: str = "native"
    line_ends: dict[bytes, str] = {}
    """`lf` or `crlf`, for each file whose line ends in the checkout are not those that git would write today."""


class Filter(Struct, frozen=True):
    """A filter of the user's git config. Its commands may hold a passphrase, so they are never stored or shown."""

    commands: dict[str, str]
    """Any of `clean`, `smudge` and `process`."""
    is_required: bool


def load_conventions(repository: Path) -> Conventions:
    file = repository / CONVENTIONS
    return msgpack.decode(file.read_bytes(), type=Conventions) if file.exists() else Conventions()


def fix_conventions(checkout: Path, repository: Path, start: str) -> None:
    """Copy the conventions of `checkout` into a run's repository, unless that has some."""
    if (repository / CONVENTIONS).exists():
        return
    settings = _settings(checkout, r"^core\.(excludesfile|attributesfile|autocrlf|eol)$")
    info = checkout / git(checkout, "rev-parse", "--git-common-dir") / "info"
    defaults = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")

    def users(key: str, default: str) -> Path:
        return checkout / git(checkout, "config", "--type=path", key) if key in settings else defaults / default

    system = [] if os.environ.get("GIT_ATTR_NOSYSTEM") else [_SYSTEM_ATTRIBUTES]
    autocrlf = settings.get("core.autocrlf", "false").lower()
    conventions = Conventions(
        _joined(users("core.excludesfile", "ignore"), info / "exclude"),
        _joined(*system, users("core.attributesfile", "attributes")),
        _joined(info / "attributes"),
        _attribute_files(repository, start),
        autocrlf if autocrlf == "input" else str(_is_true(autocrlf)).lower(),
        "crlf" if settings.get("core.eol", "").lower() == "crlf" else "native",
    )
    conventions = _with_line_ends_on_disk(conventions, checkout)
    write_durably(repository / CONVENTIONS, msgpack.encode(conventions))


def read_filters(checkout: Path, names: Collection[str]) -> dict[str, Filter]:
    """The filters among `names` that the user's config defines."""
    settings, filters = _settings(checkout, r"^filter\."), {}
    for name in names:
        commands = {
            step: each for step in ("clean", "smudge", "process") if (each := settings.get(f"filter.{name}.{step}"))
        }
        if commands:
            filters[name] = Filter(commands, _is_true(settings.get(f"filter.{name}.required", "false")))
    return filters


def _with_line_ends_on_disk(conventions: Conventions, checkout: Path) -> Conventions:
    """Add the line ends that differ from git's. Git converts only what it writes, and not what an editor does."""
    autocrlf, rules = conventions.autocrlf, (conventions.user_attributes, conventions.repository_attributes)
    if autocrlf == "false" and not any((*rules, *conventions.starting_attributes.values())):
        return conventions
    files = []
    for row in git(checkout, "ls-files", "--eol", "-z").split("\0"):
        about, _, path = row.partition("\t")
        if found := re.fullmatch(r"i/lf +w/(lf|crlf) +attr/(?!-text)(.*?) *", about):
            files.append((os.fsencode(path), found[1], found[2]))
    if autocrlf == "true" and {on_disk for _, on_disk, rule in files if "eol=" not in rule} == {"lf"}:
        autocrlf = "input"  # No file shows the setting, so new ones should not either.

    def by_git(rule: str) -> str:
        if "eol=" in rule:
            return rule.rpartition("=")[2]
        return "crlf" if autocrlf == "true" or (autocrlf == "false" and conventions.eol == "crlf") else "lf"

    # Where git converts nothing, other line ends are an uncommitted edit.
    odd = {path: on_disk for path, on_disk, rule in files if (rule or autocrlf != "false") and on_disk != by_git(rule)}
    return structs.replace(conventions, autocrlf=autocrlf, line_ends=odd)


def _settings(checkout: Path, pattern: str) -> dict[str, str]:
    try:
        rows = git(checkout, "config", "-z", "--get-regexp", pattern).split("\0")
    except GitError:  # None is set.
        return {}
    return {key: value if has_value else "true" for key, has_value, value in (row.partition("\n") for row in rows)}


def _is_true(value: str) -> bool:
    return value.lower() not in ("false", "no", "off", "0", "")


def _joined(*files: Path) -> bytes:
    """The files' text. Like git, this passes over a file that cannot be read."""
    text = b""
    for file in files:
        with suppress(OSError):
            text += file.read_bytes().removeprefix(b"\xef\xbb\xbf") + b"\n"
    return text


def _attribute_files(repository: Path, commit: str) -> dict[bytes, bytes]:
    files = {}
    for row in git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        if row.endswith((f"\t{ATTRIBUTES}", f"/{ATTRIBUTES}")) and row.startswith("100"):
            about, _, path = row.partition("\t")
            files[os.fsencode(path)] = os.fsencode(git(repository, "cat-file", "blob", about.split()[2]))
    return files
