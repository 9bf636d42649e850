"""What bubblewrap keeps from a command. Every target is a canary file or a loopback server made here."""

import asyncio
import os
import socket
import tempfile
from pathlib import Path

import pytest

from shoal.core.errors import UsageError
from shoal.sandbox.base import Exit, Mount
from shoal.sandbox.bubblewrap.probe import remedy
from shoal.sandbox.factory import sandbox_problem
from shoal.sandbox.mounts import plan
from tests.support.sandboxes import Bench, program, put, until


@pytest.fixture
def bench(request, tmp_path):
    return Bench(tmp_path, getattr(request, "param", "bubblewrap"))


PODMAN = pytest.param("podman", marks=pytest.mark.thorough)
also_in_a_container = pytest.mark.parametrize("bench", ["bubblewrap", PODMAN], indirect=True)


@also_in_a_container
def test_home_state_checkout_and_neighbours_are_out_of_sight(bench):
    folders = [bench.home, bench.state, bench.checkout, bench.checkout.parent, bench.top]
    assert bench.reads(*(put(folder / "secret", "canary") for folder in folders)) == ""


def test_they_stay_hidden_below_a_folder_that_is_shown(bench):
    bench.environ["HOME"] = str(bench.top / "home")
    secrets = [put(folder / "secret", "canary") for folder in (bench.top / "home", bench.state, bench.checkout)]
    program(bench.top / "home/bin/tool", "echo tool")
    bench.on_path(bench.top / "home/bin")
    bench.open(read=[str(bench.top)], hidden=[put(bench.top / "held-out.py", "canary")])
    assert bench.reads(*secrets, bench.top / "held-out.py", put(bench.top / "open", "shown")) == "shown"
    assert bench.says(f"tool; touch {bench.state}/new 2>/dev/null || echo refused") == "tool\nrefused"


@also_in_a_container
def test_a_hidden_path_stays_hidden_in_a_share_or_on_path(bench):
    secrets = [put(bench.checkout / "data/state/secret", "canary"), program(bench.state / "bin/tool", "canary")]
    bench.on_path(bench.state / "bin")
    bench.open(shared=["data"], hidden=[bench.checkout / "data/state"])
    assert bench.reads(*secrets, put(bench.checkout / "data/open", "shown")) == "shown"


@also_in_a_container
def test_a_share_that_links_to_the_home_is_left_out(bench):
    put(bench.home / "secret", "canary")
    (bench.checkout / "deps").symlink_to(bench.home)
    bench.open(shared=["deps"])
    assert bench.reads("deps/secret") == ""


def test_a_checkout_named_through_a_symlink_is_the_workspace_by_both_names(bench):
    real = bench.checkout
    put(real / "file", "checkout")
    put(bench.workspace / "file", "workspace ")
    bench.checkout = bench.top / "alias"
    bench.checkout.symlink_to(real)
    assert bench.reads(real / "file", bench.checkout / "file") == "workspace workspace"


def test_a_checkout_can_lie_outside_tmp():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        bench = Bench(Path(top), "bubblewrap")
        assert bench.says("pwd -P") == str(bench.checkout)


def test_what_is_shown_cannot_be_written(bench):
    files = [bench.checkout / "deps/a", bench.checkout / "notes/a", bench.top / "docs/a", bench.top / "bin/a"]
    log = Mount(put(bench.state / "logs/a", "kept").parent, Path("/shoal/output"))
    for file in files:
        put(file, "kept")
    bench.on_path(bench.top / "bin")
    bench.open(read=["deps/a", str(bench.top / "docs"), "notes"])
    script = "".join(f"{{ echo x >'{file}'; }} 2>/dev/null; cat '{file}'; " for file in [*files, "/shoal/output/a"])
    assert bench.says(script, mounts=[log]) == "kept" * 5
    assert bench.says("for path in / /usr /etc; do [ -w $path ] && echo $path; done; true") == ""


def test_secret_settings_are_masked_unless_asked_for(bench, monkeypatch):
    settings = bench.top / "etc"
    monkeypatch.setattr(plan, "_SYSTEM", (*plan._SYSTEM, str(settings)))
    monkeypatch.setattr(plan, "_SYSTEM_SETTINGS", (str(settings),))
    names = ["shadow", "closed/key", "ssh/ssh_host_key", "ssl/private/key", "pip.conf", "npmrc"]
    secrets = [put(settings / name, "canary") for name in names]
    (settings / "shadow").chmod(0o640)
    (settings / "closed").chmod(0o700)
    put(settings / "hosts", "shown").chmod(0o644)
    assert bench.reads(*secrets, settings / "hosts") == "shown"
    bench.open(read=[str(settings / "pip.conf")])
    assert bench.reads(*secrets) == "canary"


@also_in_a_container
def test_no_process_in_sight_holds_a_key(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    bench.environ["OPENAI_API_KEY"] = "canary"
    output = bench.says("cat /proc/[0-9]*/environ")
    assert "TERM=dumb" in output
    assert "canary" not in output


@also_in_a_container
def test_it_has_its_own_namespaces_and_no_privileges(bench):
    kinds = ["ipc", "mnt", "net", "pid", "uts"]
    inside = bench.says("readlink " + " ".join(f"/proc/self/ns/{kind}" for kind in kinds)).split()
    assert len(inside) == 5
    assert not set(inside) & {os.readlink(f"/proc/self/ns/{kind}") for kind in kinds}
    status = bench.says("grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status").split()
    assert status == ["CapPrm:", "0" * 16, "CapEff:", "0" * 16, "NoNewPrivs:", "1"]
    assert bench.says("[ -w /proc/sys/kernel/core_pattern ] || echo read-only") == "read-only"
    assert bench.says("ls /proc/self/fd").split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize("network", [False, True])
@also_in_a_container
def test_the_network_is_reached_only_when_allowed(bench, network):
    bench.open(network=network)
    with socket.create_server(("127.0.0.1", 0)) as server:
        ended, _ = bench.run(f"echo hello >/dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert ended == Exit(0 if network else 1)


def test_a_command_has_a_loopback_of_its_own(bench):
    code = "import socket as s; server = s.create_server(('127.0.0.1', 0)); s.create_connection(server.getsockname())"
    assert bench.run(f'python -c "{code}"') == (Exit(0), "")


def test_files_in_shared_memory_count_as_memory(bench):
    bench.open(limits={"memory": "30MiB"})
    ended, _ = bench.run("head -c 50000000 /dev/zero >/dev/shm/big; sleep 30")
    assert ended.killed == "used more than its memory limit of 30.0 MiB"


def test_the_parents_of_a_share_cannot_be_swapped_but_files_move_freely(bench):
    put(bench.checkout / "apps/web/deps/file")
    put(bench.workspace / "apps/web/code", "moved")
    bench.open(shared=["apps/web/deps"])
    assert bench.run("mv apps other || mv apps/web apps/other || rmdir apps/web/deps")[0] == Exit(1)
    assert bench.says("""python -c 'import os; os.rename("apps/web/code", "code")'; cat code""") == "moved"


def test_a_share_is_left_out_while_another_command_could_swap_it(bench):
    put(bench.checkout / "web/deps/file", "shared")
    (bench.workspace / "web").symlink_to("elsewhere")
    bench.open(shared=["web/deps"])

    async def scenario():
        script = "rm web; mkdir web; touch ready; until [ -e go ]; do sleep 0.02; done"
        first = asyncio.create_task(bench.start(script, output=bench.state / "first"))
        await until((bench.workspace / "ready").exists)
        assert await bench.start("cat web/deps/file") == Exit(1)
        put(bench.workspace / "go")
        await first

    asyncio.run(scenario())
    assert bench.says("cat web/deps/file") == "shared"


def test_a_symlink_in_the_scratch_folder_is_not_followed(bench):
    if not bench.checkout.is_relative_to("/tmp"):
        pytest.skip("only a checkout below /tmp is mounted inside the scratch folder")
    outside = bench.top / "outside"
    outside.mkdir()
    first = bench.checkout.parts[2]
    (bench.scratch / first).symlink_to(f"/oldroot{outside}")
    assert bench.says("pwd") == str(bench.checkout)
    assert list(outside.iterdir()) == []
    assert bench.run(f"mv /tmp/{first} /tmp/moved")[0] == Exit(1)


def test_a_sandbox_that_cannot_start_is_not_taken_for_the_commands_answer(bench):
    ended, output = bench.run("true", mounts=[Mount(bench.top / "absent", Path("/shoal/absent"))])
    assert ended == Exit(125, "could not be started in its sandbox")
    assert "absent" in output


@pytest.mark.parametrize(
    ("entry", "cause"),
    [("absent", "does not exist"), ("~", "all of"), ("/", "all of"), (".", "all of"), ("../../state", "own state")],
)
def test_read_refuses_what_it_cannot_show(bench, entry, cause):
    with pytest.raises(UsageError, match=cause):
        bench.open(read=[entry])


def test_a_working_bubblewrap_is_no_problem():
    assert sandbox_problem(os.environ) is None


def test_a_missing_bubblewrap_is_an_error_and_no_fallback(bench):
    program(bench.top / "bin/bash", "")
    bench.environ["PATH"] = str(bench.top / "bin")
    with pytest.raises(UsageError, match="install bubblewrap"):
        bench.open()
    assert "no `bwrap` on PATH" in sandbox_problem(bench.environ).message


def test_a_refused_bubblewrap_is_quoted(bench):
    bench.on_path(program(bench.top / "bin/bwrap", "echo 'bwrap: setting up uid map: denied' >&2; exit 1").parent)
    with pytest.raises(UsageError, match=r'uid map: denied.*sandbox = "none"'):
        bench.open()


def test_the_remedy_follows_the_kernels_settings(tmp_path):
    put(tmp_path / "kernel/apparmor_restrict_unprivileged_userns", "0\n")
    assert "containers" in remedy(tmp_path)
    put(tmp_path / "kernel/apparmor_restrict_unprivileged_userns", "1\n")
    assert "AppArmor" in remedy(tmp_path)
