import asyncio
import contextlib
from importlib.util import find_spec

import pytest

from shoal.core.errors import RunError, UsageError
from shoal.models.local.download import model_folder
from shoal.models.local.model import LocalModel

pytestmark = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("huggingface_hub")), reason="needs the local extra"
)


@contextlib.asynccontextmanager
async def hub(monkeypatch, handle):
    """A loopback server in the place of Hugging Face."""

    async def connected(reader, writer):
        with contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            await handle(reader, writer)

    async with await asyncio.start_server(connected, "127.0.0.1", 0) as server:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        yield


def test_a_cached_model_needs_no_network_and_the_current_folder_is_not_imported(tmp_path, monkeypatch):
    cached = tmp_path / "hub" / "models--some--model"
    snapshot = cached / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("a" * 40)
    (tmp_path / "huggingface_hub.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    assert asyncio.run(model_folder("some/model")) == snapshot


def test_no_network():
    with pytest.raises(UsageError, match=r"could not be downloaded.*the network"):
        asyncio.run(model_folder("some/model"))


@pytest.mark.parametrize("name", ["no/such", "not a/valid/name"])
def test_an_unknown_name(monkeypatch, name):
    async def missing(reader, writer):
        writer.write(b"HTTP/1.1 404 No\r\nX-Error-Code: RepoNotFound\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")

    async def main():
        async with hub(monkeypatch, missing):
            await model_folder(name)

    with pytest.raises(UsageError, match="neither a folder nor a model"):
        asyncio.run(main())


@pytest.mark.parametrize("closing", [False, True])
def test_a_stalled_download_can_be_stopped(monkeypatch, closing):
    async def main():
        asked, hung_up = asyncio.Event(), asyncio.Event()

        async def stall(reader, writer):
            asked.set()
            await reader.read()
            hung_up.set()

        async with hub(monkeypatch, stall):
            model = LocalModel("some/model", 10, 100, None)
            loading = asyncio.create_task(model.load())
            await asked.wait()
            if closing:
                await model.close()
            else:
                loading.cancel()
            with pytest.raises(RunError if closing else asyncio.CancelledError):
                await loading
            await hung_up.wait()

    asyncio.run(main())
