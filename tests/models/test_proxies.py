"""Each of Shoal's HTTP clients behind a SOCKS proxy."""

import asyncio
import os
import select
import socket
import socketserver
import threading

import pytest
from mcp import ClientSession

from shoal.agents.tools.mcp.transports import HttpTransport, Variables
from shoal.config.schema.run import McpConfig
from shoal.core.errors import UsageError
from shoal.models.providers.served import as_served
from shoal.project.registries.found import Access, Registries
from shoal.sandbox.network.registry_client import Origin, RegistryClient
from tests.mcp.test_configured_servers import over_http
from tests.models.test_adapter import APIS, ask, failure, in_order, spec_for
from tests.support.variants import slow_but

BEYOND = "127.0.0.2"
"""Nothing listens there, so only the proxy can make it answer."""


class Socks(socketserver.BaseRequestHandler):
    """Connects every client to the port that it names, on 127.0.0.1."""

    def handle(self):
        client = self.request
        client.recv(16)
        if self.server.hangs_up:
            return
        client.sendall(b"\5\0")
        with socket.create_connection(("127.0.0.1", int.from_bytes(client.recv(64)[-2:]))) as target:
            client.sendall(b"\5\0\0\1" + bytes(6))
            while data := (source := select.select([client, target], [], [])[0][0]).recv(65536):
                (target if source is client else client).sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as server:
        server.daemon_threads, server.hangs_up = True, False
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{server.server_address[1]}")
        yield server
        server.shutdown()


def beyond(url):
    return url.replace("127.0.0.1", BEYOND)


@pytest.mark.parametrize("api", slow_but("anthropic", APIS))
def test_a_model_is_reached(api, proxy):
    with in_order() as server:
        assert ask(spec_for(server, api, base_url=beyond(server.base_url(api)))).text == "Done."


def test_a_proxy_that_hangs_up_costs_nothing(proxy):
    proxy.hangs_up = True
    with in_order() as server:
        error = failure(spec_for(server, "chat", base_url=beyond(server.base_url("chat"))))
    assert (error.kind, error.billed) == ("unavailable", False)


def test_an_unknown_kind_of_proxy_is_named_without_its_password(proxy, monkeypatch):
    monkeypatch.setenv("all_proxy", f"socks4://me:secret@127.0.0.1:{proxy.server_address[1]}")
    with in_order() as server, pytest.raises(UsageError, match="all_proxy") as raised:
        ask(spec_for(server, "chat", base_url=beyond(server.base_url("chat"))))
    assert "secret" not in str(raised.value)


def test_a_registry_is_reached(proxy):
    async def main(url):
        client = RegistryClient(Registries(os.environ))
        response = await client.send("GET", Origin.of(url, Access()), "/simple/", [])
        await response.aread()
        await client.close()
        return response.json()

    with in_order() as server:
        server.pages["/simple/"] = {"projects": []}
        assert asyncio.run(main(beyond(server.base_url("gemini")))) == {"projects": []}


@pytest.mark.slow
def test_an_mcp_server_is_reached(proxy):
    async def main(table):
        address = HttpTransport("mcp.box", McpConfig(**table), Variables({"BOX_TOKEN": "sesame"}, set(), set()))
        async with address.open() as (read, write), ClientSession(read, write) as session:
            await session.initialize()
            return (await session.list_tools()).tools

    connections = []
    proxy.verify_request = lambda *each: not connections.append(each)
    with over_http([]) as table:
        assert asyncio.run(main(table)) and connections


def test_a_server_behind_a_proxy_that_hangs_up_is_not_ready(proxy):
    proxy.hangs_up = True
    with in_order() as server, pytest.raises(UsageError, match="was not ready"):
        spec = spec_for(server, "chat", id="vllm:m", base_url=beyond(server.base_url("chat")))
        asyncio.run(as_served({"worker": spec}, 0, print))
