import netrc
import re
import shutil
import subprocess
import tempfile
import tomllib
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from shoal.core.errors import UsageError
from shoal.project.files import read_text

_SECONDS_TO_ANSWER = 30


@dataclass(frozen=True)
class Access:
    """A tool's settings for reaching its registries."""

    proxy: str = field(default="", repr=False)
    no_proxy: str = ""
    authority: str = ""
    """A file of certificates to trust."""
    verifies: bool = True


@dataclass(frozen=True)
class Registry:
    """One package registry, with the credentials for it."""

    url: str
    """It ends in a slash, and holds no credentials."""
    ecosystem: str
    access: Access
    authorization: str = field(default="", repr=False)


@dataclass
class Registries:
    """The user's registries: how Shoal reaches each, and what a sandbox is told, which has no secret."""

    environ: Mapping[str, str] = field(repr=False)
    """The user's variables."""
    all: list[Registry] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """The tools' settings, by their paths in a command's home."""
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def home(self) -> Path:
        return Path(self.environ.get("HOME") or "/nonexistent")

    @property
    def config_home(self) -> Path:
        return Path(self.environ.get("XDG_CONFIG_HOME") or self.home / ".config")

    def add(self, url: str, ecosystem: str, access: Access, authorization: str = "") -> str:
        """Returns `url` without its credentials. One that is not on the web is only returned."""
        try:
            parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https"):
                return url if "@" not in parts.netloc else ""
            if not parts.hostname or parts.port == 0:
                raise ValueError(url)
        except ValueError:
            raise UsageError(
                f"Your {ecosystem} settings name a registry whose address is not valid.",
                "Correct it, or leave out --allow-installs.",
            ) from None
        if parts.username:
            authorization = basic(unquote(parts.username), unquote(parts.password or ""))
        plain = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        authorization = authorization or self._from_netrc(parts.hostname)
        self.all.append(Registry(f"{plain.rstrip('/')}/", ecosystem, access, authorization))
        return plain

    def proxy_for(self, url: str, access: Access) -> str:
        """The proxy to use for `url`. Empty for a direct connection."""
        parts = urlsplit(url)
        if proxy_bypass_environment(parts.netloc, {"no": access.no_proxy or self._variable("no_proxy")}):
            return ""
        proxy = access.proxy or self._variable(f"{parts.scheme}_proxy") or self._variable("all_proxy")
        return proxy if not proxy or "://" in proxy else f"http://{proxy}"

    def ask(self, *argv: str, **variables: str) -> str:
        """What one of the user's tools prints, outside any project. Empty if it is not installed."""
        if not (program := shutil.which(argv[0], path=self.environ.get("PATH"))):
            return ""
        with suppress(OSError, subprocess.TimeoutExpired), tempfile.TemporaryDirectory() as folder:
            return subprocess.run(
                [program, *argv[1:]],
                cwd=folder,
                env={**self.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_SECONDS_TO_ANSWER,
                check=False,
            ).stdout.decode(errors="replace")
        return ""

    def _variable(self, name: str) -> str:
        return self.environ.get(name) or self.environ.get(name.upper(), "")

    def _from_netrc(self, host: str) -> str:
        with suppress(OSError, netrc.NetrcParseError, KeyError):
            user, _, password = netrc.netrc(self.environ.get("NETRC") or self.home / ".netrc").hosts[host]
            return basic(user, password or "")
        return ""


def basic(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


def first_match(pattern: str, text: str) -> str:
    return found[1] if (found := re.search(pattern, text, re.MULTILINE)) else ""


def toml_of(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError:
        raise unreadable(file) from None


def unreadable(file: Path) -> UsageError:
    """The error for a file of settings. The parser's own message could quote a secret."""
    return UsageError(f"{file} cannot be parsed, so its registries are unknown.", "Correct it.")
