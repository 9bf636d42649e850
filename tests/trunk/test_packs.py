import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks.landing import make_start
from benchmarks.workload import Workload, record
from shoal.git import pack, store
from shoal.git.command import git
from shoal.git.objects import BLOB, make_object
from shoal.git.store import Store
from shoal.journal.writer import Journal
from shoal.trunk.trunk import Trunk
from tests.support.trunks import bench_in

UNDER_LOAD = """
import asyncio, pathlib, sys
from benchmarks.landing import land
from benchmarks.workload import replay
from shoal.git import store
store._BYTES_A_PACK = 2**22
folder = pathlib.Path(sys.argv[1])
asyncio.run(land(folder, sys.argv[2], replay(folder / "changes"), lambda commit: print(commit, flush=True)))
"""


def test_after_sigkill_under_load_every_acknowledged_landing_is_there(tmp_path):
    repository = tmp_path / "trunk.git"
    workload = Workload((20, 20, 25))
    start = make_start(repository, workload.files)
    record(workload, 20_000, 1024, tmp_path / "changes")
    command = [sys.executable, "-c", UNDER_LOAD, tmp_path, start]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as child:
        lines = [child.stdout.readline() for _ in range(3000)]
        child.send_signal(signal.SIGKILL)
        acknowledged = {line.strip() for line in lines + child.stdout.readlines()} - {""}

    async def recover():
        journal = Journal(tmp_path / "journal.db")
        objects = Store(repository, journal)
        Trunk(objects, journal, start)
        await objects.publish()
        await objects.close()
        await journal.close()

    asyncio.run(recover())
    assert len(acknowledged) > 2900
    assert acknowledged <= set(git(repository, "rev-list", "trunk").split())
    git(repository, "fsck", "--strict")


def test_many_small_packs_are_joined(tmp_path):
    async def scenario():
        async with bench_in(tmp_path) as bench:
            for number in range(2 * store._MOST_PACKS):
                bench.land(bench.files({"a/b": b"%d" % number}))
                await bench.store.publish()
                await bench.store.close()
            assert bench.contents(bench.store.tree(bench.trunk.head.oid)) == {"a/b": b"%d" % number}

    asyncio.run(scenario())
    assert len(list(tmp_path.glob("trunk.git/objects/pack/*.pack"))) <= store._MOST_PACKS
    git(tmp_path / "trunk.git", "fsck", "--strict")


def test_the_index_is_the_one_git_would_write(tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "_COMPRESS_UP_TO", 0)
    sizes = [0, 1, 15, 16, 2047, 2048, 65535, 65536, 300_000]
    pack.write_pack(tmp_path, [make_object(BLOB, os.urandom(size)) for size in sizes])
    (written,) = tmp_path.glob("*.pack")

    git(tmp_path, "index-pack", "-o", "git.idx", written.name)
    assert written.with_suffix(".idx").read_bytes() == (tmp_path / "git.idx").read_bytes()
