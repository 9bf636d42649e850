import asyncio
import re
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

import h11
import httpx2
from socksio import SOCKSError

from shoal.core.text import one_line
from shoal.project.registries.found import Registries
from shoal.sandbox.base import Command, Mount, Sandbox
from shoal.sandbox.mounts.mountpoints import make_link
from shoal.sandbox.network.certificates import CertificateAuthority
from shoal.sandbox.network.registry_client import Origin, RegistryClient
from shoal.sandbox.network.sockets import serve_at
from shoal.sandbox.process.environment import HOME_IN_SCRATCH

_Send = Callable[[h11.Event], Awaitable[None]]

_MOST_CONNECTIONS = 256
_IDLE_SECONDS = 300
_CHUNK = 2**16
_ASKED = (b"accept", b"accept-encoding", b"user-agent", b"range", b"if-range", b"if-none-match", b"if-modified-since")
_NOT_ANSWERED = (b"connection", b"keep-alive", b"transfer-encoding", b"set-cookie", b"authorization", b"alt-svc")
_TRUST = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    *("CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO"),
)
# Java reads no proxy from the environment, and takes its home from the user's account.
_FOR_JAVA = (
    'java="-Duser.home=$HOME -Djavax.net.ssl.trustStore=$SHOAL_JAVA_TRUST -Dmaven.repo.local=$SHOAL_MAVEN_CACHE"; '
    'for scheme in http https; do java+=" -D$scheme.proxyHost=127.0.0.1 -D$scheme.proxyPort=${https_proxy##*:}"; done; '
    'export MAVEN_OPTS="$MAVEN_OPTS $java -Daether.connector.http.useSystemProperties=true" '
    'GRADLE_OPTS="$GRADLE_OPTS $java"; unset java scheme; '
)


class RegistryRelay:
    """The way from a sandbox to the user's registries. It passes on requests to read, and lets no credential in."""

    def __init__(self, registries: Registries, folder: Path, tell: Callable[[str], None]) -> None:
        """`folder` gets the settings that commands read, and the sockets."""
        self._registries, self._folder, self._tell = registries, folder, tell
        self.client, self._authority = RegistryClient(registries), CertificateAuthority()
        self._told: set[str] = set()
        self._sockets: dict[int, Path] = {}
        self._closing = AsyncExitStack()
        self._write_settings()

    def equipped(self, command: Command, sandbox: Sandbox) -> Command:
        """`command` with the tools' settings. A registry on loopback is at the same port of the command's own."""
        mount = Mount(self._folder / "shown", Path("/shoal/registries"))
        seen, script = sandbox.seen_at(mount), command.script
        for path in self._registries.files:
            make_link(command.scratch, PurePath(HOME_IN_SCRATCH, path), str(seen / path))
        env = {**dict.fromkeys(_TRUST, str(seen / "trusted.pem")), **self._registries.variables}
        if any(each.ecosystem == "java" for each in self._registries.all):
            env["SHOAL_JAVA_TRUST"], script = str(seen / "trusted.p12"), _FOR_JAVA + script
        local = (each for each in self.client.origins.values() if each.host in ("localhost", "127.0.0.1"))
        ports = {each.port: self._socket_for(each) for each in local}
        return replace(
            command, script=script, mounts=[*command.mounts, mount], env=env | dict(command.env), fixed_ports=ports
        )

    async def attend(self, origin: Origin, client: socket.socket, read: bytes = b"") -> None:
        """Serve one connection. `read` is a request to a proxy, whose next one could be for another host."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        context = self._authority.context_for(origin.host) if origin.scheme == "https" and not read else None
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, client.dup(), ssl=context)
        writer, connection = asyncio.StreamWriter(transport, protocol, reader, loop), h11.Connection(h11.SERVER)
        try:
            if read:
                connection.receive_data(read)
            with suppress(h11.ProtocolError, httpx2.HTTPError):
                while request := await _next_request(connection, reader):
                    await self._answer(origin, request, partial(_send, connection, writer), is_last=bool(read))
                    connection.start_next_cycle()
            writer.close()
            await writer.wait_closed()
        finally:
            transport.abort()

    async def close(self) -> None:
        await self._closing.aclose()
        await self.client.close()

    async def _answer(self, origin: Origin, request: h11.Request, send: _Send, is_last: bool) -> None:
        method, target = request.method.decode(), re.sub(r"(?i)^https?://[^/]*", "", request.target.decode("latin-1"))
        if method not in ("GET", "HEAD") or not target.startswith("/"):
            await _refuse(send, 405, "Registries can only be read from here")
            return
        try:
            asked = [(name, value) for name, value in request.headers if name in _ASKED]
            response = await self.client.send(method, origin, target, asked)
        except (httpx2.HTTPError, httpx2.InvalidURL, SOCKSError, ValueError) as error:
            self._report(origin, error)
            await _refuse(send, 502, f"{origin.host} cannot be reached from this machine", method == "HEAD")
            return
        try:
            headers = [(name, value) for name, value in response.headers.raw if name.lower() not in _NOT_ANSWERED]
            headers += [(b"connection", b"close")] * is_last
            await send(h11.Response(status_code=response.status_code, headers=headers, reason=response.reason_phrase))
            async for data in response.aiter_raw():
                await send(h11.Data(data=data))
            await send(h11.EndOfMessage())
        finally:
            await response.aclose()

    def _report(self, origin: Origin, error: Exception) -> None:
        if origin.url not in self._told:
            self._told.add(origin.url)
            way = " through your proxy" if self._registries.proxy_for(origin.url, origin.access) else ""
            # Other errors may quote a header or the proxy's address, with its password.
            is_plain = isinstance(error, httpx2.ConnectError | httpx2.ProxyError)
            cause = one_line(str(error), 200) if is_plain else type(error).__name__
            self._tell(f"The registry at {origin.url} cannot be reached{way}: {cause}")

    def _socket_for(self, origin: Origin) -> Path:
        if (port := origin.port) not in self._sockets:
            path, attend = self._folder / f"port-{port}", partial(self.attend, origin)
            self._sockets[port] = serve_at(path, attend, _MOST_CONNECTIONS, self._closing)
        return self._sockets[port]

    def _write_settings(self) -> None:
        usual = b""
        with suppress(OSError):  # For the hosts of `allow_hosts`, whose connections are not opened.
            named = self._registries.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile
            usual = b"".join(
                re.findall(rb"(?s)-----BEGIN CERTIFICATE-----.*?END CERTIFICATE-----\s", Path(named or "").read_bytes())
            )
        files = {path: text.encode() for path, text in self._registries.files.items()}
        files |= {"trusted.pem": self._authority.as_pem() + usual, "trusted.p12": self._authority.as_java_store()}
        for path, data in files.items():
            (file := self._folder / "shown" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)


async def _next_request(connection: h11.Connection, reader: asyncio.StreamReader) -> h11.Request | None:
    """The next request, whose body is dropped."""
    request = None
    async with asyncio.timeout(_IDLE_SECONDS):
        while not isinstance(event := connection.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
            if event is h11.NEED_DATA:
                connection.receive_data(await reader.read(_CHUNK))
            elif isinstance(event, h11.Request):
                request = event
    return request


async def _send(connection: h11.Connection, writer: asyncio.StreamWriter, event: h11.Event) -> None:
    writer.write(connection.send(event) or b"")
    async with asyncio.timeout(_IDLE_SECONDS):
        await writer.drain()


async def _refuse(send: _Send, status: int, reason: str, has_no_body: bool = False) -> None:
    body = b"" if has_no_body else f"{reason}\n".encode()
    headers = [("content-length", str(len(body))), ("connection", "close")]
    for event in (h11.Response(status_code=status, headers=headers, reason=reason), h11.Data(body), h11.EndOfMessage()):
        await send(event)
