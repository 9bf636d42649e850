import asyncio

import pytest

from tests.support.filters import play_in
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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A container takes half a second, so only the chief guarantees are always tried in one."""
    chief = ("output_keeps", "nothing_outlives_a_killed", "time_limit", "are_counted", "three_streams", "port_leads")
    for item in items:
        if item.path.name == "test_sandbox.py" and "podman" in item.name and not any(c in item.name for c in chief):
            item.add_marker(pytest.mark.thorough)


@pytest.fixture
def play_project(project, tmp_path, workspace_kind):
    """Runs a scene on a site of each kind that starts from the project's HEAD."""
    return lambda scene, **settings: play_in(project.root, tmp_path, scene, workspaces=workspace_kind, **settings)
