"""How much one agent of a flat or a discover team reads, as the team grows. The model is scripted."""

import argparse
import asyncio
import json
import os
import re
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.swarm_server import completion
from shoal.config.schema.run import Config
from shoal.git.command import git
from shoal.journal.events import Event, SessionEnded
from shoal.run.session import Session
from shoal.teams import find_team

_TOPICS = ("lexer", "parser", "planner", "storage")
_READING_STEPS, _ROUNDS = 8, 2
_FINISH = ("finish", {"summary": "What worked here was a larger number, for reasons that this group has yet to find."})

Calls = list[tuple[str, dict[str, str]]]
Script = Callable[[str, int, asyncio.Barrier], Awaitable[Calls]]
"""From an agent's first message and its step."""


async def peer(brief: str, step: int, in_step: asyncio.Barrier) -> Calls:
    """Each claims a piece of one of four topics. At each step it posts on that topic and writes to peer-1."""
    number = int(re.search(r"You are peer-(\d+)", brief)[1])
    topic = _TOPICS[number % len(_TOPICS)]
    if "Done lately" in brief or step > _READING_STEPS:
        return [_FINISH]
    await in_step.wait()
    if not step:
        return [("claim_task", {"name": f"{topic} {number}"}), ("write", {"path": f"{number}.txt", "content": ""})]
    note = {"kind": "fact", "text": f"The {topic} has an oddity, number {step}, which peer {number:04} has seen."}
    return [("post_note", note), ("send_message", {"to": "peer-1", "text": "Mind my part."})]


async def explorer(brief: str, step: int, in_step: asyncio.Barrier) -> Calls:
    """Each declares a direction, publishes a result of its own and an observation, and reads its group's findings."""
    if not (found := re.search(r"You are explorer-(\d+), in round (\d+)", brief)) or step > 2:
        return [_FINISH]
    number, value = int(found[1]), int(found[1]) * 7919 % 10007 + 10007 * int(found[2])
    await in_step.wait()
    return [
        [
            ("declare_direction", {"text": f"family{number} variety{value}"}),
            ("write", {"path": "x", "content": str(value)}),
        ],
        [("publish", {"kind": kind, "text": f"A value of {value} was tried."}) for kind in ("result", "observation")],
        [("findings", {})],
    ][step]


_TEAMS: dict[str, tuple[Script, dict[str, Any], str]] = {
    "flat": (peer, {}, "finished"),
    "discover": (
        explorer,
        {"check": {"score": "cat x || echo 0"}, "teams": {"discover": {"rounds": _ROUNDS}}},
        "passed",
    ),
}


async def measure(team: str, agents: int, folder: Path) -> dict[str, float]:
    (script, settings, status), in_step = _TEAMS[team], asyncio.Barrier(agents)
    sizes, counts = [], Counter()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", head)[1]))
                sizes.append(len(body))
                number, messages = len(sizes), msgspec.json.decode(body)["messages"]
                calls = await script(
                    messages[1]["content"], sum(each["role"] == "assistant" for each in messages), in_step
                )
                reply = completion(number, "scripted", calls, len(body) // 4)
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n")
                writer.write(b"content-length: %d\r\n\r\n%s" % (len(reply), reply))
        writer.close()

    def count(event: Event) -> None:
        counts[event.status if isinstance(event, SessionEnded) else type(event).__name__] += 1

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    model = {"id": "openai:scripted", "base_url": url, "price": {"input": 0, "output": 0}}
    config = Config(goal="Do it.", team=team, agents=agents, roles={"default": "m"}, models={"m": model}, **settings)
    git(folder, "init", "--quiet", "repo")
    began, session = time.perf_counter(), Session(config, find_team(team), {"PATH": os.environ["PATH"]}, count)
    await session.start(folder / "state", folder / "repo", None)
    server.close()
    assert counts[status] and counts["Published"] >= 2 * _ROUNDS * agents, counts
    return {
        "agents": agents,
        "records": counts["Published"],
        "requests": len(sizes),
        "largest_request_bytes": max(sizes),
        "seconds": round(time.perf_counter() - began, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=[32, 1024], help="default: %(default)s")
    parser.add_argument("--team", choices=_TEAMS, default="flat", help="default: %(default)s")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    runs = []
    for agents in options.agents:
        with tempfile.TemporaryDirectory(prefix="shoal-peers-") as folder:
            runs.append(asyncio.run(measure(options.team, agents, Path(folder))))
    print(json.dumps({"model": "scripted", "team": options.team, "runs": runs}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
