"""The `reference` command, and what keeps the original out of reach."""

import asyncio
import os
import shutil

import pytest

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.sandbox.process.watchdog import children_of
from shoal.workspace.reference.program import Reference
from shoal.workspace.reference.stub_server import MOST_CALLS
from tests.support.references import SECRET, TOOL, install, site_with
from tests.support.workspaces import says


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return install(tmp_path_factory.mktemp("built"), "tool", TOOL)


@pytest.fixture
def tool(built, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    shutil.copy(built, tmp_path / "bin/tool")
    return tmp_path / "bin/tool"


@pytest.fixture
def in_workspace(tool, tmp_path):
    def run(work, owner="worker-1", **settings):
        async def main():
            async with site_with(tmp_path / "my site", "tool", **settings) as site:
                await work(await site.open({"in.txt": b"given\n", "sub/deep.txt": b"deep\n"}, owner))

        asyncio.run(main())

    return run


def test_it_behaves_like_the_program(in_workspace):
    expected = {
        "reference 'pa b' p $'p\\n$(x)\\'' ''": "[a b]\n[]\n[\n$(x)']",
        "reference $'p\\xff' | od -An -tx1": "5b ff 5d 0a",
        "printf 'a\\0b' | reference | od -An -c": "a  \\0   b",
        "reference pout eerr x7 >o 2>e; echo $?; cat e o": "7\ntool: err\n[out]",
        "reference k; echo $?": "134",
        "cd sub; umask 077; reference rdeep.txt wmade d../in.txt; stat -c %a made; ls ../*.txt 2>&- || :": "deep\n600",
        "echo kept >$TMPDIR/a; reference r$TMPDIR/a w$TMPDIR/b; cat /tmp/b": "kept\nnew",
        "diff <(reference r<(echo same)) <(echo same | reference r/dev/stdin) && echo equal": "equal",
        "reference r/dev/fd/3 r/dev/fd/10 3<<<three 10<<<ten": "three\nten",
        "printf 'p1\\np2\\n' | while read -r order; do reference $order; done": "[1]\n[2]",
        "reference y | head -1; echo ${PIPESTATUS[0]}": "y\n141",
        "TZ=Asia/Tokyo LC_TIME=C env -u LANG reference vTZ vLC_TIME vLANG": "Asia/Tokyo\nC\nunset",
        "reference pclosed <&-": "[closed]",
    }

    async def work(workspace):
        assert {script: await says(workspace, script) for script in expected} == expected

    in_workspace(work)


def test_calls_need_no_turn_in_the_queue(in_workspace):
    async def work(workspace):
        script = "seq 100000 | reference | reference | reference | wc -l"
        assert await asyncio.gather(says(workspace, script), says(workspace, script)) == ["100000", "100000"]

    in_workspace(work, limits={"commands": 1})


def test_a_call_ends_with_its_stub_and_with_its_command(in_workspace):
    async def work(workspace):
        before = children_of(os.getpid())
        # The pipe ends only when the program has.
        stop = "mkfifo f; reference pup s >f & { read -r line; kill $!; cat; echo $line; } <f"
        assert await says(workspace, stop) == "[up]"
        assert await says(workspace, "read -r line < <(reference pup s); echo $line") == "[up]"
        assert "time limit" in (await workspace.run("reference s", 0.3, 1000)).killed
        assert children_of(os.getpid()) == before

    in_workspace(work)


def test_too_many_calls_at_once_are_refused(in_workspace):
    async def work(workspace):
        script = f"for i in $(seq {MOST_CALLS + 1}); do reference s & done; wait -n; echo $?"
        assert await says(workspace, script) == "reference: the program cannot run more than 32 times at once\n125"

    in_workspace(work)


def test_nonsense_in_the_fifo_does_no_harm(in_workspace):
    async def work(workspace):
        script = "printf 'x\\n\\xff\\n99999 1\\n' >/shoal/reference/calls; reference pfine"
        assert await says(workspace, script) == "[fine]"

    in_workspace(work)


def test_the_original_cannot_be_read_copied_or_overwritten(in_workspace, tool):
    before = tool.read_bytes()
    assert SECRET.encode() in before
    os.link(tool, tool.with_name("hard"))
    tool.with_name("soft").symlink_to(tool)
    shutil.copy(tool, tool.with_name("twin"))
    tool.with_name("other").write_text("visible")

    async def work(workspace):
        assert await says(workspace, f"cd {tool.parent}; cat tool hard soft twin other") == "visible"
        assert await says(workspace, f"cp {tool} copy; wc -c <copy; tool p 2>&-; echo $?") == "0\n126"
        assert SECRET not in await says(workspace, 'cat "$(command -v reference)"')
        for attack in ("echo : >$stub", "cp in.txt $stub", "rm -f $stub", "chmod 777 $stub", f"rm -f {tool}"):
            assert (await workspace.run(f"stub=$(command -v reference); {attack}", 60, 1000)).code, attack
        # Its own sandbox has the program under another path, since this one is below /tmp.
        own = ["/proc/self/exe", f"/run/shoal{tool}"]
        for path in own:
            assert await says(workspace, f"reference r{path} || :") == f"{path}: Permission denied"
            assert "new" not in await says(workspace, f"! reference w{path}")
        for path in ("/proc/self/mem", "/proc/self/maps", "/proc/1/root"):
            assert await says(workspace, f"reference r{path} || :") == f"{path}: No such file or directory"
        assert await says(workspace, f"echo : >{tool}; reference r{tool} pintact") == "[intact]"
        assert await says(workspace, "LD_LIBRARY_PATH=. LD_PRELOAD= reference vLD_PRELOAD vLD_LIBRARY_PATH") == (
            "unset\nunset"
        )

    in_workspace(work)
    assert tool.read_bytes() == before


def test_an_agents_symlink_is_followed_only_in_the_sandbox(in_workspace, tmp_path):
    (tmp_path / "private").write_text("private")

    async def work(workspace):
        script = f"ln -s {tmp_path}/private link; reference rlink || :"
        assert await says(workspace, script) == "link: No such file or directory"

    in_workspace(work)


def test_the_judges_copies_have_no_reference(in_workspace):
    async def work(copy):
        assert await says(copy, "command -v reference || ls /shoal") == "objects\noutput"

    in_workspace(work, owner="")


def test_what_cannot_work_is_refused(tool, tmp_path, project):
    project.commit({"old": TOOL + "old"})
    tracked = install(project.root, "tracked", "#!/bin/sh\necho tracked\n")
    outside = install(tmp_path, "outside", "#!/bin/sh\necho once tracked\n")
    project.commit({"copy": outside.read_bytes()})
    (tmp_path / "bin/plain").write_text("")
    (tmp_path / "bin/alias").symlink_to(shutil.which("bash"))
    refused = [
        ("absent", {}, "'absent' is not on PATH"),
        ("tool -v", {}, "with no arguments"),
        (tmp_path, {}, "is not a file"),
        ("plain", {}, "is not executable"),
        (tracked, {}, "in the repository"),
        (outside, {}, "git history"),
        ("git", {}, "the shell or Shoal needs"),
        ("alias", {}, "the shell or Shoal needs"),
        ("tool", {"sandbox": "none"}, "nothing would hide it"),
        ("tool", {"workspaces": "overlay"}, "one overlay"),
    ]
    for program, settings, cause in refused:
        with pytest.raises(UsageError, match=cause):
            Reference(Config(reference={"program": str(program)}, **settings), tmp_path, project.root, os.environ)
