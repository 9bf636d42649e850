"""Shared paths take writes, which stay in the workspace that made them."""

import asyncio
import shutil

import pytest

from shoal.sandbox.mounts import share_copies
from tests.support.sandboxes import Bench, program, put, until

WITHOUT_OVERLAYS = "old bubblewrap"


@pytest.fixture(params=["bubblewrap", WITHOUT_OVERLAYS, "none", "podman"])
def bench(request, tmp_path):
    bench = Bench(tmp_path, "bubblewrap" if request.param == WITHOUT_OVERLAYS else request.param)
    if request.param == WITHOUT_OVERLAYS:
        refusal = '[ "$1" = --args ] && /bin/grep -qz -e ^--overlay "/proc/self/fd/$2" && exit 1'
        bench.on_path(program(tmp_path / "old/bwrap", f'{refusal}\nexec {shutil.which("bwrap")} "$@"').parent)
    for name in ("deps/kept", "deps/changed", "deps/gone", "deps/folder/inner", "settings"):
        put(bench.checkout / name, "user's ")
    return bench


def everything(folder):
    return {path: path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_the_logs_of_tox_are_hidden_and_can_be_written(bench):
    put(bench.checkout / ".tox/py/log/1.log", "env TOKEN: hush")
    script = "cat .tox/py/log/* 2>/dev/null; mkdir -p .tox/py/log; echo new >.tox/py/log/2.log; cat .tox/py/log/*"
    bench.open(shared=[".tox"])
    assert bench.says(script) == "new"


def test_writes_last_for_the_workspace_and_reach_nothing_else(bench):
    before = everything(bench.checkout)
    bench.open(shared=["deps", "settings"])
    bench.says("printf own >>deps/changed; printf own >>settings; rm -r deps/gone deps/folder; mkdir deps/new")
    bench.says("mkdir deps/folder; touch deps/folder/b deps/folder/c deps/new/a deps/new/d")
    bench.says("rm deps/new/a deps/folder/b")
    listing = "cd deps; echo * */*; cat changed; cd - >/dev/null; cat settings"
    assert bench.says(listing) == "changed folder kept new folder/c new/d\nuser's ownuser's own"
    assert everything(bench.checkout) == before
    bench.workspace = bench.state / "another"
    bench.workspace.mkdir()
    assert bench.says(listing) == "changed folder gone kept folder/inner\nuser's user's"


def test_commands_that_overlap_all_keep_their_writes(bench):
    bench.open(shared=["deps"])
    bench.says("rm -r deps/folder deps/gone; mkdir deps/folder; touch deps/folder/first")

    async def overlap():
        script = "touch began; until [ -e go ]; do sleep 0.01; done; touch deps/folder/slow"
        slow = asyncio.create_task(bench.start(script, output=bench.state / "slow"))
        await until((bench.workspace / "began").exists)
        await bench.start("touch deps/folder/quick")
        await bench.start("rm deps/folder/quick && touch deps/folder/seen; touch go")
        await slow

    asyncio.run(overlap())
    assert bench.says("cd deps; echo * folder/*") == "changed folder kept folder/first folder/seen folder/slow"


def test_a_symlink_among_the_writes_is_not_followed(bench):
    outside = put(bench.top / "outside/file").parent
    bench.open(shared=["deps"])
    bench.says(f"ln -s '{outside}' deps/link")
    bench.says("rm deps/link; mkdir deps/link; echo own >deps/link/file")
    assert (bench.reads("deps/link/file"), (outside / "file").read_text()) == ("own", "")


def test_links_and_scripts_in_a_share_mean_the_workspace(bench):
    put(bench.checkout / "packages/a/name", "user's")
    put(bench.workspace / "packages/a/name", "agent's")
    (bench.checkout / "deps/a").symlink_to("../packages/a")
    program(bench.checkout / "deps/bin/tool", f"cat '{bench.checkout}/packages/a/name'")
    bench.open(shared=["deps"])
    assert bench.says("cat deps/a/name; sh deps/bin/tool") == "agent'sagent's"


@pytest.mark.parametrize("bench", ["bubblewrap", WITHOUT_OVERLAYS], indirect=True)
def test_what_read_names_takes_no_writes(bench):
    bench.open(read=["deps"])
    assert "Read-only" in bench.run("touch deps/new")[1]


@pytest.mark.parametrize("bench", [WITHOUT_OVERLAYS], indirect=True)
def test_a_share_too_large_to_copy_is_read_only(bench, monkeypatch):
    monkeypatch.setattr(share_copies, "MOST_BYTES", 100)
    bench.open(shared=["deps", "settings"])
    assert "Read-only" in bench.run("touch deps/new")[1]
    assert bench.says("echo own >settings; cat deps/kept settings") == "user's own"
