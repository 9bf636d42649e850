"""Pieces for scripted runs of the teams whose candidates compete. The score is the number in the file `x`."""

import asyncio
import re

from shoal.journal import events
from shoal.memory.memory import Memory
from tests.support.project import FINISH, write
from tests.support.server import call

START = {"x": "1\n", "score.sh": "cat x\n"}
SCORE = {"score": "sh score.sh"}
EVALUATE = call("evaluate")


def publish(kind, text="An idea.", **more):
    return call("publish", kind=kind, text=text, **more)


def trying(value, text=None):
    return write("x", f"{value}\n") + publish("result", text or f"Try {value}.")


def parent_score(turn):
    return float(re.search(r"Your files are those of .*?score ([\d.e-]+)", turn.first)[1])


def step_up(turn):
    return trying(parent_score(turn) + 1) + FINISH


def id_of(text, pattern):
    return re.search(rf"\[(\w+)\] {pattern}", text)[1]


def records(run, kind="result"):
    return [event.record for event in run.events(events.Published) if event.record.kind == kind]


def in_memory(run, work):
    async def scenario():
        memory = Memory(run.folder.memory, "test")
        try:
            return await work(memory)
        finally:
            await memory.close()

    return asyncio.run(scenario())
