import asyncio
import json
import re
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urljoin, urlsplit

import httpx2

from shoal.project.registries.found import Access, Registries, Registry
from shoal.sandbox.network.hosts import host_and_port, is_barred

Headers = Sequence[tuple[bytes, bytes]]

_TIMEOUT = {"connect": 15.0, "read": 300.0, "write": 60.0, "pool": 300.0}
_SECONDS_TO_LOOK = 20
_ARCHIVE = re.compile(r"(\.(whl|tar\.gz|tgz|zip|crate)(\.metadata)?|/download)$")
_LINK = re.compile(r"""(?:href=|"url": *)["']([^"'#]+\.(?:whl|tar\.gz))["'#]""")
_ANY_PACKAGE = ("pip", "setuptools")


@dataclass(frozen=True)
class Origin:
    """The scheme, host and port of a registry, with the settings for reaching it."""

    scheme: str
    host: str
    port: int
    access: Access

    @classmethod
    def of(cls, url: str, access: Access) -> "Origin":
        scheme, (host, port) = urlsplit(url).scheme, host_and_port(url)
        return cls(scheme, host, port or (443 if scheme == "https" else 80), access)

    @property
    def url(self) -> str:
        port = "" if (self.scheme, self.port) in (("https", 443), ("http", 80)) else f":{self.port}"
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}{port}"


class RegistryClient:
    """The client for Shoal's own requests to the user's registries: with their credentials, through their proxy."""

    def __init__(self, registries: Registries) -> None:
        self._registries = registries
        origins = (Origin.of(each.url, each.access) for each in reversed(registries.all))
        self.origins = {(each.host, each.port): each for each in origins}
        self._transports: dict[tuple[str, Access], httpx2.AsyncHTTPTransport] = {}
        self._unasked = list(dict.fromkeys(each for each in registries.all if each.ecosystem in ("python", "cargo")))
        self._asking = asyncio.Lock()

    async def origin_at(self, host: str, port: int) -> Origin | None:
        """A registry, or the host from which one serves its files."""
        if (host, port) not in self.origins:
            async with self._asking:
                answers = await asyncio.gather(*map(self._learn_file_hosts, self._unasked))
                self._unasked = [each for each, said in zip(self._unasked, answers, strict=True) if not said]
        return self.origins.get((host, port))

    async def send(self, method: str, origin: Origin, target: str, headers: Headers) -> httpx2.Response:
        """Send one request. Redirects are not followed. The caller closes the response."""
        url = httpx2.URL(origin.url + target)
        if authorization := self._authorization(origin, urlsplit(str(url)).path):
            headers = [*headers, (b"authorization", authorization.encode())]
        request = httpx2.Request(method, url, headers=headers, extensions={"timeout": _TIMEOUT})
        return await self._transport(origin).handle_async_request(request)

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _authorization(self, origin: Origin, path: str) -> str:
        """The credentials for `path`: only for packages, since a registry's other pages can show the account's keys."""
        if re.search(r"\.\.|[;\\]|//|%", unquote(path)):
            return ""
        own = [each for each in self._registries.all if Origin.of(each.url, origin.access) == origin]
        for each in sorted(own, key=lambda each: -len(each.url)):
            start = urlsplit(each.url).path
            is_listing = path.startswith(start) and not unquote(path.removeprefix(start)).startswith("-/")
            if each.authorization and is_listing:
                return each.authorization
        return next((each.authorization for each in own if each.authorization and _ARCHIVE.search(path)), "")

    def _transport(self, origin: Origin) -> httpx2.AsyncHTTPTransport:
        access, environ = origin.access, self._registries.environ
        key = self._registries.proxy_for(origin.url, access), access
        if key not in self._transports:
            context = ssl.create_default_context()
            named = (environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
            for file in {access.authority, *named} - {"", None}:
                with suppress(OSError):
                    context.load_verify_locations(file)
            self._transports[key] = httpx2.AsyncHTTPTransport(
                verify=context if access.verifies else False, proxy=key[0] or None, trust_env=False
            )
        return self._transports[key]

    async def _learn_file_hosts(self, registry: Registry) -> bool:
        """Ask a registry where it keeps its files, since a tool with a lock file goes straight to them."""
        origin, start = Origin.of(registry.url, registry.access), urlsplit(registry.url).path
        pages = ["config.json"] if registry.ecosystem == "cargo" else [f"{name}/" for name in _ANY_PACKAGE]
        try:
            async with asyncio.timeout(_SECONDS_TO_LOOK):
                for page in pages:
                    response = await self.send("GET", origin, start + page, [(b"accept", b"text/html, */*")])
                    text = (await response.aread()).decode(errors="replace")
                    await response.aclose()
                    if response.is_success:
                        links = [json.loads(text)["dl"]] if registry.ecosystem == "cargo" else _LINK.findall(text)[-1:]
                        for link in links:
                            await self._admit(Origin.of(urljoin(registry.url + page, link), registry.access))
        except (httpx2.HTTPError, OSError):
            return False
        except (ValueError, LookupError, TypeError):
            pass
        return True

    async def _admit(self, origin: Origin) -> None:
        with suppress(OSError):  # Behind a proxy, names may not resolve here.
            found = await asyncio.get_running_loop().getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
            if any(is_barred(str(each[4][0])) for each in found):
                return
        self.origins.setdefault((origin.host, origin.port), origin)
