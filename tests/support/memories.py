"""Records and memories for tests that need no run."""

import asyncio

from shoal.core.record import RESULT, VERIFICATION, Record
from shoal.core.work import FILE, Entry
from shoal.git.objects import BLOB, make_object
from shoal.git.tree import Tree
from shoal.memory.memory import Memory, record_id


def use(folder, writer, work):
    async def scenario():
        memory = Memory(folder, writer)
        try:
            return await work(memory)
        finally:
            await memory.close()

    return asyncio.run(scenario())


def publish(folder, writer, *records):
    return use(folder, writer, lambda memory: asyncio.gather(*map(memory.publish, records)))


def result(text, score, *parents, kind=RESULT, author="ann", run="run", time=0, **more):
    """With no score, it did not pass."""
    judged = {"evaluator": "e", "passed": score is not None, "scores": () if score is None else (float(score),)}
    return Record(kind, text, author, run, time, parents=tuple(map(record_id, parents)), **judged | more)


def rerun(target, finding, score, author, **more):
    return result("Run again", score, target, kind=VERIFICATION, author=author, finding=finding, **more)


def code(files):
    """A tree, and all its objects."""
    blobs = {path: make_object(BLOB, data) for path, data in files.items()}
    objects = list(blobs.values())
    return Tree.empty(None).edit({path: Entry(FILE, blob.oid) for path, blob in blobs.items()}, objects), objects
