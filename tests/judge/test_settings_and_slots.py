"""What outdates a stored verdict, and how many checks run at once."""

import asyncio
import os

import pytest

from shoal.config.schema.run import Config, Limits
from shoal.core.semaphore import PrioritySemaphore
from shoal.judge.verdicts import slots
from shoal.judge.verdicts.store import digest_of
from shoal.sandbox.resources.machine import Machine
from tests.judge.bench import in_court


def test_a_verdict_is_not_reused_under_another_image(tmp_path):
    @in_court(tmp_path, {"a": "x"}, "true")
    async def _(court, judge):
        await judge.baseline()
        assert court.new_judge(limits=Limits(steps=7), budget=3).known(court.start)
        assert not court.new_judge(image="python:3.12").known(court.start)


@pytest.mark.parametrize(
    "change",
    [
        {"container_options": ["--init"]},
        {"hide": ["/opt/original"]},
        {"include": [".env"]},
        {"allow_hosts": ["example.org"]},
        {"cases": {"timeout": 3}},
        {"resources": {"check": {"cores": 1}}},
        *({"limits": {name: 1000}} for name in ("memory", "processes", "file_size", "max_command_time")),
    ],
    ids=str,
)
def test_a_setting_that_can_decide_a_verdict_changes_the_digest(change):
    assert digest_of(Config(**change)) != digest_of(Config())


@pytest.mark.parametrize(("quota", "checks"), [("max", 32), ("400000", 2), ("50000", 1)])
def test_checks_keep_to_a_containers_cores(tmp_path, monkeypatch, quota, checks):
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text("0::/\n")
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(slots, "Machine", lambda: Machine(tmp_path, tmp_path))
    assert slots.checks_at_once() == checks


def test_a_semaphore_serves_urgent_and_promoted_waiters_first_and_keeps_to_a_lowered_count():
    async def scenario():
        semaphore, served = PrioritySemaphore(2), []

        async def wait(name, urgent=False):
            await semaphore.acquire(urgent, name)
            served.append(name)

        await wait("a")
        await wait("b")
        tasks = [asyncio.create_task(wait(name, name == "urgent")) for name in ("c", "gone", "late", "urgent")]
        await asyncio.sleep(0)
        tasks[1].cancel()
        semaphore.promote("late")
        semaphore.resize(1)
        semaphore.release()
        await asyncio.sleep(0)
        assert served == ["a", "b"]
        semaphore.resize(5)
        await asyncio.wait(tasks)
        assert (served[2:], semaphore.free) == (["urgent", "late", "c"], 1)

    asyncio.run(scenario())
