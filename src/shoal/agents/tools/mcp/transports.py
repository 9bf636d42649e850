"""Checking one `[mcp.NAME]` table, and reaching the server that it describes."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from shoal.config.schema.programs import McpConfig
from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.sandbox.process import reaper

_ALWAYS_PASSED = ("HOME", "PATH", "LANG", "TMPDIR")
# The reaper ends the server and all that it started, even if Shoal is killed. It also writes a byte that is no
# part of the protocol, so the real stdout goes round it on descriptor 3.
_UNDER_REAPER = (
    *("-c", 'exec "$@" 3>&1 >/dev/null', "sh", sys.executable, "-I", "-S", reaper.__file__),
    *("/bin/sh", "-c", 'exec "$@" >&3 3>&-', "sh"),
)
_LAST_WORDS_BYTES = 600


class Variables:
    """The environment, of which a server gets what its table names, and never a model's key."""

    def __init__(self, environ: Mapping[str, str], key_names: set[str | None], keys: set[str]) -> None:
        self.usual = {name: environ[name] for name in _ALWAYS_PASSED if name in environ}
        self._environ, self._key_names, self._keys = environ, key_names, keys

    def value(self, name: str, setting: str) -> str:
        if name in self._key_names or self._environ.get(name) in self._keys:
            raise UsageError(
                f"{setting} names {name}, which holds a model's key. What a server spent with it would pass the cap.",
                "Give the server a key of its own, in another variable.",
            )
        if "=" in name:
            raise UsageError(f"{setting} takes names, and no values.", "Export the variable, and write only its name.")
        if name not in self._environ:
            raise UsageError(f"{setting} names {one_line(name, 60)}, which is not set.", "Export it, or take it out.")
        return self._environ[name]


class StdioTransport:
    """A server that Shoal starts. Its working folder holds nothing of the repository's or an agent's."""

    def __init__(self, where: str, config: McpConfig, variables: Variables, folder: Path) -> None:
        if config.token_env:
            raise UsageError(f"{where}.token_env is for a server with a url.", "For a command, name it under env.")
        program, *arguments = map(os.path.expanduser, config.command)
        found = shutil.which(program, path=variables.usual.get("PATH"))
        if not found or not os.path.isabs(found):
            raise UsageError(
                f"{where}.command: {one_line(program)} is no program on PATH, nor the absolute path of one.",
                "Install it, or give its whole path.",
            )
        env = variables.usual | {name.strip(): variables.value(name.strip(), f"{where}.env") for name in config.env}
        self._folder, self._log = folder, folder.with_name(f"{folder.name}.log")
        words = [*_UNDER_REAPER, found, *arguments]
        self._parameters = StdioServerParameters(command="/bin/sh", args=words, env=env, cwd=folder)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._log.open("a") as log:
            async with stdio_client(self._parameters, log) as streams:
                yield streams

    def advice(self) -> str:
        said = b""
        if self._log.exists():
            with self._log.open("rb") as log:
                log.seek(max(0, self._log.stat().st_size - _LAST_WORDS_BYTES))
                said = log.read(_LAST_WORDS_BYTES).strip()
        last = f" It last wrote: {one_line(said.decode(errors='replace'), _LAST_WORDS_BYTES)}" if said else ""
        return f"Try its command by hand. It starts in an empty folder, so its paths must be absolute.{last}"


class HttpTransport:
    """A server that is already running, over streamable HTTP."""

    def __init__(self, where: str, config: McpConfig, variables: Variables) -> None:
        self._url, self._refusal = (config.url or "").strip(), ""
        if not self._url.lower().startswith(("http://", "https://")):
            raise UsageError(f"{where}.url is not an HTTP address.", "Start it with http:// or https://.")
        if config.env:
            raise UsageError(f"{where}.env is for a server with a command.", "For a url, use token_env.")
        token = variables.value(config.token_env.strip(), f"{where}.token_env").strip() if config.token_env else None
        if token is not None and not (token and token.isascii() and token.isprintable()):
            raise UsageError(
                f"{where}.token_env names a variable that holds no token.", "It must be one line of ASCII."
            )
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            self._refusal = f"It answered HTTP {response.status_code}. " if response.is_error else ""

        async with (
            httpx2.AsyncClient(headers=self._headers, timeout=None, event_hooks={"response": [note]}) as http,
            streamable_http_client(self._url, http_client=http) as streams,
        ):
            yield streams

    def advice(self) -> str:
        return f"{self._refusal}Check that it is running, and its url and token_env."


def transport_for(where: str, config: McpConfig, variables: Variables, folder: Path) -> StdioTransport | HttpTransport:
    if bool(config.command) == bool(config.url):
        raise UsageError(f"[{where}] needs a command or a url, and not both.")
    return (
        StdioTransport(where, config, variables, folder) if config.command else HttpTransport(where, config, variables)
    )
