import asyncio
import os
import subprocess
import sys
import time

import pytest

from shoal.config.schema.run import Limits
from shoal.sandbox.base import Exit
from shoal.sandbox.process import watchdog
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.sandbox.resources.machine import Machine
from tests.support.sandboxes import Bench, put, until


class Scene:
    """Commands that run until they are told to end, on a clock that stands still."""

    def __init__(self, most_busy, most_running=100):
        self.now, self.short_of_memory = 0.0, False
        self.queue = CommandQueue(most_busy, most_running, lambda: self.short_of_memory, lambda: self.now)
        self.running, self.tasks = {}, {}

    async def start(self, names):
        self.tasks |= {name: asyncio.create_task(self._command(name)) for name in names}
        return await self.settled()

    async def end(self, names):
        for name in names:
            self.tasks[name].cancel()
        return await self.settled()

    async def settled(self):
        for _ in range(5):
            await asyncio.sleep(0)
        return "".join(self.running)

    async def _command(self, name):
        async with self.queue.take() as set_busy:
            self.running[name] = set_busy
            try:
                await asyncio.Event().wait()
            finally:
                del self.running[name]


def test_turns_come_in_order_and_pass_over_the_cancelled():
    async def play():
        scene = Scene(2)
        assert await scene.start("abcdef") == "ab"
        assert await scene.end("ca") == "bd"
        assert await scene.end("bd") == "ef"

    asyncio.run(play())


def test_an_idle_command_holds_no_core_until_it_wakes():
    async def play():
        scene = Scene(1)
        await scene.start("abc")
        scene.running["a"](False)
        assert await scene.settled() == "ab"
        scene.running["a"](True)
        assert await scene.end("b") == "a"

    asyncio.run(play())


def test_idle_commands_cannot_take_every_descriptor():
    async def play():
        scene = Scene(5, most_running=2)
        assert await scene.start("abc") == "ab"

    asyncio.run(play())


def test_light_commands_file_past_builds_and_more_builds_hardly_do():
    async def play():
        scene = Scene(1)
        await scene.start("AbcDEF")
        scene.now = 1
        await until(lambda: "b" in scene.running)
        assert await scene.end("b") == "Ac"
        assert await scene.end("c") == "AD"
        scene.now = 4.9
        assert await scene.start("G") == "AD"
        scene.now = 5
        assert await scene.start("H") == "ADE"

    asyncio.run(play())


def test_with_little_memory_only_one_runs():
    async def play():
        scene = Scene(4)
        scene.short_of_memory = True
        assert await scene.start("abc") == "a"
        assert await scene.end("a") == "b"
        scene.short_of_memory = False
        await until(lambda: "c" in scene.running)

    asyncio.run(play())


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
def test_commands_that_wait_for_each_other_all_start(tmp_path, kind):
    bench = Bench(tmp_path, kind)
    bench.open(limits={"commands": 1})
    script = "touch {}; until [ $(ls | wc -l) = 6 ]; do sleep 0.3; done"

    async def play():
        return await asyncio.gather(*(bench.start(script.format(n), output=tmp_path / str(n)) for n in range(6)))

    assert asyncio.run(play()) == [Exit(0)] * 6


def test_time_in_the_queue_is_not_the_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "is_short_of_memory", lambda self: True)
    bench = Bench(tmp_path, "bubblewrap")

    async def play():
        return await asyncio.gather(bench.start("sleep 2.5; touch first"), bench.start("test -e first", timeout=2))

    assert asyncio.run(play()) == [Exit(0)] * 2


@pytest.mark.parametrize(
    ("groups", "files", "cores", "short"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/memory.max": "max"}, 64, False),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3, False),
        ("0::/", {"memory.max": "1000", "memory.current": "950"}, 64, True),
        ("0::/", {"memory.max": "1000", "memory.current": "950", "memory.stat": "inactive_file 400"}, 64, False),
        ("2:cpu:/a", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1, False),
        ("2:cpu:/a", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, False),
        ("3:memory:/", {"memory/memory.limit_in_bytes": "1000", "memory/memory.usage_in_bytes": "999"}, 64, True),
        ("", {"../proc/meminfo": "MemTotal: 8000000 kB\nMemAvailable: 700000 kB"}, 64, True),
    ],
)
def test_the_machine_is_what_its_control_groups_allow(tmp_path, monkeypatch, groups, files, cores, short):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    put(tmp_path / "proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 4000000 kB")
    put(tmp_path / "proc/self/cgroup", groups)
    for name, text in files.items():
        put(tmp_path / "groups" / name, text)
    machine = Machine(tmp_path / "proc", tmp_path / "groups")
    assert (machine.cores, machine.is_short_of_memory()) == (cores, short)


def test_a_command_whose_main_thread_waits_for_a_busy_one_is_busy(monkeypatch):
    monkeypatch.setattr(watchdog, "_IDLE_SHARE", 1000)  # As on a machine so crowded that nobody gets any time.
    program = "import threading\ndef spin():\n    print(flush=True)\n    while True: pass\n"
    program += "threading.Thread(target=spin).start()"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            watching = watchdog.Watchdog(os.getpid(), Limits())
            seen = []
            for _ in range(5):
                time.sleep(0.02)
                watching.excess()
                seen.append(watching.is_busy)
        finally:
            child.kill()
    assert seen[-1]
