import asyncio

import pytest

from tests.support.workspaces import allow_overlays, site_in


@pytest.fixture(params=["plain", "overlay"])
def workspace_kind(request, monkeypatch):
    if request.param == "overlay":
        allow_overlays(monkeypatch)
    return request.param


@pytest.fixture
def play(tmp_path, workspace_kind):
    """Runs a scene on a site of each kind."""

    def run(scene, **settings):
        async def main():
            async with site_in(tmp_path, workspaces=workspace_kind, **settings) as site:
                await scene(site)

        asyncio.run(main())

    return run
