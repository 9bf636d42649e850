"""How much one peer of a flat team reads, as the team grows. The model is scripted."""

import argparse
import asyncio
import json
import os
import re
import resource
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.swarm_server import completion
from shoal.core.config import Config
from shoal.gitstore.command import git
from shoal.journal.events import Event, Landed, Published
from shoal.run.session import Session
from shoal.teams import find_team

_TOPICS = ("lexer", "parser", "planner", "storage")
_READING_STEPS = 8


class Chatter:
    """Every peer claims a piece of one of four topics. At each step it posts on that topic and writes to peer-1."""

    def __init__(self, peers: int) -> None:
        self.largest = self.requests = 0
        self._in_step = asyncio.Barrier(peers)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", head)[1]))
                self.requests, self.largest = self.requests + 1, max(self.largest, len(body))
                reply = completion(self.requests, "scripted", await self._calls(body), len(body) // 4)
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n")
                writer.write(b"content-length: %d\r\n\r\n%s" % (len(reply), reply))
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()

    async def _calls(self, body: bytes) -> list[tuple[str, dict[str, str]]]:
        messages = msgspec.json.decode(body)["messages"]
        brief, step = messages[1]["content"], sum(message["role"] == "assistant" for message in messages)
        number = int(re.search(r"You are peer-(\d+)", brief)[1])
        topic = _TOPICS[number % len(_TOPICS)]
        if "Done lately" in brief or step > _READING_STEPS:
            return [("finish", {"summary": "Done."})]
        await self._in_step.wait()
        if not step:
            return [("claim_task", {"name": f"{topic} {number}"}), ("write", {"path": f"{number}.txt", "content": ""})]
        note = {"kind": "fact", "text": f"The {topic} has an oddity, number {step}, which peer {number:04} has seen."}
        return [("post_note", note), ("send_message", {"to": "peer-1", "text": "Mind my part."})]


async def measure(peers: int, folder: Path) -> dict[str, float]:
    chatter, counts = Chatter(peers), {Landed: 0, Published: 0}
    server = await asyncio.start_server(chatter.serve, "127.0.0.1", 0, backlog=4096)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    model = {"id": "openai:scripted", "base_url": url, "price": {"input": 0, "output": 0}}
    config = Config(goal="Build it.", team="flat", agents=peers, roles={"default": "m"}, models={"m": model})
    git(folder, "init", "--quiet", "repo")

    def count(event: Event) -> None:
        if type(event) in counts:
            counts[type(event)] += 1

    began = time.perf_counter()
    session = Session(config, find_team("flat"), {"PATH": os.environ["PATH"]}, count)
    await session.start(folder / "state", folder / "repo", None)
    server.close()
    assert counts == {Landed: peers, Published: peers * _READING_STEPS}, counts
    return {
        "peers": peers,
        "notes": counts[Published],
        "requests": chatter.requests,
        "largest_request_bytes": chatter.largest,
        "seconds": round(time.perf_counter() - began, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, nargs="+", default=[32, 1024], help="default: %(default)s")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    runs = []
    for peers in options.peers:
        with tempfile.TemporaryDirectory(prefix="shoal-peers-") as folder:
            runs.append(asyncio.run(measure(peers, Path(folder))))
    print(json.dumps({"model": "scripted", "runs": runs}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
