"""GPUs and cores: finding them, the queue for them, and what a real command gets."""

import asyncio
import os
import random
import sys

import pytest

from shoal.config.schema.resources import Needs
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.sandbox.resources.gpus import Gpu, find_gpus
from shoal.sandbox.resources.machine import Machine
from shoal.sandbox.resources.pool import Allocation, ResourcePool
from tests.support.gpus import stand_in_gpus, uuid_of
from tests.support.sandboxes import Bench, program, put, until

KINDS = ["bubblewrap", "none"]


@pytest.mark.parametrize(
    ("visible", "minors"),
    [
        (None, [2, 0, 1]),
        ("", []),
        ("-1", []),
        ("2, 0,", [1, 2]),
        ("1,1", [0]),
        ("0,7,1", [2]),
        (f"{uuid_of(1)},gpu-2C", [0, 1]),
        ("GPU-", []),
        ("3", []),
    ],
)
def test_the_users_choice_of_gpus_is_read_as_cuda_reads_it(monkeypatch, visible, minors):
    with stand_in_gpus(monkeypatch, (2, 0, 1, 3), split=[3]) as devices:
        found = find_gpus(os.environ | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}))
    assert [gpu.device for gpu in found] == [devices / f"nvidia{minor}" for minor in minors]


def test_what_the_machine_cannot_give_is_refused_with_its_cause(monkeypatch, tmp_path):
    def refusal(environ=None, **needs):
        with pytest.raises(UsageError) as caught:
            CommandQueue.of_run(Config(resources={"score": needs}), os.environ | (environ or {}))
        return str(caught.value)

    assert "nvidia-smi is not on PATH" in refusal({"PATH": str(tmp_path)}, gpus=1)
    assert "asks for 9,999 cores" in refusal(cores=9999)
    program(tmp_path / "nvidia-smi", "echo Driver/library version mismatch; exit 18")
    assert "exits with 18: Driver/library version mismatch" in refusal({"PATH": str(tmp_path)}, gpus=1)
    with stand_in_gpus(monkeypatch, (0, 1), names=["Small", "Large"]) as devices:
        assert "asks for 3 GPUs, and Shoal finds 2" in refusal(gpus=3)
        assert "Give UUIDs" in refusal({"CUDA_VISIBLE_DEVICES": "1"}, gpus=1)
        in_order = {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        assert "finds 1. CUDA_VISIBLE_DEVICES is '1'" in refusal(in_order, gpus=2)
        (devices / "nvidia-uvm").unlink()
        assert "nvidia-modprobe" in refusal(gpus=1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_command_sees_only_the_gpus_that_it_was_given(monkeypatch, tmp_path, kind):
    with stand_in_gpus(monkeypatch, (5, 3)) as devices:
        bench = Bench(tmp_path, kind)
        bench.open(resources={"score": {"gpus": 2}})
        script = f'echo "[${{CUDA_VISIBLE_DEVICES-unset}}]" $(ls {devices} 2>/dev/null)'
        seen = [bench.says(script, needs=Needs(gpus=count)).split() for count in range(3)]
    assert [each[0] for each in seen] == ["[]", f"[{uuid_of(0)}]", f"[{uuid_of(0)},{uuid_of(1)}]"]
    if kind == "bubblewrap":
        common = {"nvidiactl", "nvidia-uvm"}
        assert [set(each[1:]) for each in seen] == [set(), common | {"nvidia5"}, common | {"nvidia5", "nvidia3"}]


@pytest.mark.skipif(min(Machine().cores, len(Machine().physical_cores())) < 2, reason="it takes two cores")
@pytest.mark.parametrize("kind", KINDS)
def test_a_running_command_is_moved_off_a_core_and_back(tmp_path, kind):
    bench, own = Bench(tmp_path, kind), os.sched_getaffinity(0)
    bench.open(resources={"score": {"cores": 1}})
    show = "grep Cpus_allowed: /proc/self/status | tr -d , | cut -f2 >"
    wait = "until [ -e {} ]; do sleep 0.05; done".format

    async def play():
        light = asyncio.create_task(
            bench.start(f"{show} before; : >shown; {wait('timed')}; {show} during; {wait('over')}; {show} after")
        )
        await until((bench.workspace / "shown").exists)  # `before` exists before its command has looked.
        await bench.start(f"{show} timed; until [ -s during ]; do sleep 0.05; done", needs=Needs(cores=1))
        put(bench.workspace / "over")
        await light

    asyncio.run(play())
    before, timed, during, after = (
        int((bench.workspace / name).read_text(), 16) for name in ("before", "timed", "during", "after")
    )
    assert before == after == sum(1 << number for number in own)
    assert (timed & during, bool(timed), bool(during), os.sched_getaffinity(0)) == (0, True, True, own)


def test_the_threads_of_a_core_go_together(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})
    for number in range(4):
        put(tmp_path / f"cpu{number}/topology/thread_siblings_list", f"{number % 2},{number % 2 + 2}\n")
    assert Machine().physical_cores(tmp_path) == [{0, 2}, {1, 3}]


def test_address_space_that_is_only_reserved_is_not_memory(tmp_path):
    bench = Bench(tmp_path, "none")
    bench.open(limits={"memory": "100MB"})
    reserve = "import mmap, time; m = mmap.mmap(-1, 2**36, mmap.MAP_PRIVATE, 0); time.sleep(0.5); print(len(m))"
    assert bench.says(f"{sys.executable} -S -c '{reserve}'") == str(2**36)


@pytest.mark.parametrize("seed", range(30))
def test_the_queue_gives_nothing_twice_starves_nobody_and_holds_up_no_light_command(seed):
    chance = random.Random(seed)
    gpus, cores = chance.randint(1, 4), chance.randint(1, 5)
    pool = ResourcePool([Gpu(str(n), "", None) for n in range(gpus)], [frozenset({n}) for n in range(cores)])
    queue = CommandQueue(1000, 1000, lambda: False, pool=pool)
    tasks, running, asked_at = {}, [], {}

    async def command(allocation):
        async with queue.take(allocation):
            running.append(allocation)
            try:
                await asyncio.Event().wait()
            finally:
                running.remove(allocation)

    async def settle():
        before = set(running)
        for _ in range(4):
            await asyncio.sleep(0)
        held = [thing for each in running for thing in (*each.gpus, *each.cores)]
        assert len(held) == len(set(held))
        assert all((len(each.gpus), len(each.cores)) == (each.needs.gpus, each.needs.cores) for each in running)
        assert len(running) == 1 or sum(len(each.cores) for each in running) < cores
        waiting = [each for each in tasks if each not in running]
        assert running or not waiting
        free, order = gpus - sum(len(each.gpus) for each in running), list(tasks)
        for each in set(running) - before:
            passed = [other for other in order[: order.index(each)] if other in waiting]
            assert not each.gpus or sum(other.needs.gpus for other in passed) <= free
            assert all(other.needs.gpus or other.needs.cores < cores for other in passed)
        for place, each in enumerate(waiting):
            if not each.needs:
                assert any(other.needs.cores == cores for other in (*running, *waiting[:place]))

    async def play():
        for step in range(400):
            # More arrive than end, so only their order can save a large request.
            for _ in range(chance.randint(1, 2) * (len(tasks) < 12)):
                needs = Needs(gpus=chance.choice([0, 0, 1, gpus]), cores=chance.choice([0, 0, 0, 1, cores]))
                tasks[allocation] = asyncio.create_task(command(allocation := Allocation(needs)))
                asked_at[allocation] = step
            await settle()
            tasks.pop(chance.choice(list(tasks)) if chance.random() < 0.05 else running[0]).cancel()
            await settle()
            assert all(step - asked_at[each] < 60 for each in tasks)

    asyncio.run(play())
