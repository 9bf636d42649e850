"""A command reaches the host's Unix sockets through ports of its loopback."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import pytest

from shoal.sandbox.base import NOT_STARTED
from shoal.sandbox.network.sockets import listen_at
from tests.support.sandboxes import Bench, until

ASK = 'ask() { exec 3<>/dev/tcp/127.0.0.1/${1##*:}; echo "$2" >&3; cat <&3; }; '


@asynccontextmanager
async def answering(path, prefix):
    async def answer(reader, writer):
        writer.write(prefix + await reader.readline())
        writer.close()

    path.parent.mkdir(exist_ok=True)
    async with await asyncio.start_unix_server(answer, sock=listen_at(path)):
        yield path


@pytest.mark.parametrize(("kind", "network"), [("bubblewrap", False), ("bubblewrap", True), ("none", False)])
def test_commands_at_once_reach_their_sockets_and_leave_nothing_open(tmp_path, kind, network):
    bench, deep = Bench(tmp_path, kind), tmp_path / ("long" * 40)
    bench.open(network=network)

    async def main():
        async with answering(deep / "a", b"a:") as a, answering(deep / "b", b"b:") as b:
            before = len(os.listdir("/proc/self/fd"))
            script = ASK + 'ask $A one; ask $B two; [ $A = $SAME ] && echo "${A%:*}"'
            ports = {"A": a, "B": b, "SAME": a}
            await asyncio.gather(*(bench.start(script, ports=ports, output=tmp_path / name) for name in "xy"))
            await until(lambda: len(os.listdir("/proc/self/fd")) <= before)

    asyncio.run(main())
    assert [(tmp_path / name).read_text() for name in "xy"] == ["a:one\nb:two\nhttp://127.0.0.1\n"] * 2


def test_a_socket_that_is_gone_closes_the_connection(tmp_path):
    script = "exec 3<>/dev/tcp/127.0.0.1/${A##*:}; cat <&3; echo over"
    assert Bench(tmp_path, "bubblewrap").says(script, ports={"A": tmp_path / "gone"}) == "over"


def test_the_script_does_not_start_without_its_ports(tmp_path, monkeypatch):
    bench = Bench(tmp_path, "bubblewrap")
    monkeypatch.setattr(sys, "executable", "/bin/false")
    ended, _ = bench.run("touch ran", ports={"A": tmp_path / "a"})
    assert ended.killed == NOT_STARTED
    assert not (bench.workspace / "ran").exists()
