"""A made-up run of any length, written through the real journal, board and trunk, and left as a crash leaves it."""

import asyncio
import json
import random
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.conversation import Reply, ToolCall, Usage
from shoal.core.work import FILE, Entry, Handoff, Task, TaskSpec
from shoal.git.command import git
from shoal.git.store import Store
from shoal.journal import events as e
from shoal.journal.tracker import Tracker
from shoal.journal.writer import Journal
from shoal.run.start.snapshot import take_start
from shoal.stored.home import RunFolder, new_run
from shoal.tasks.tree import TaskTree
from shoal.trunk.trunk import Trunk

MODEL = "openai:synthetic"
CALL_USD = 0.002
_MODULES = 100
_STEPS_A_TASK = (30, 70)
_LEAD_STEPS_A_CONTEXT = 200
_RESULT_BYTES = (60, 60, 200, 200, 500, 1000, 2000, 4000)


def settings(agents: int, url: str) -> Config:
    model = {"id": MODEL, "base_url": url, "api": "chat", "context": 400_000, "price": {"input": 1, "output": 4}}
    return Config.model_validate(
        {
            "goal": "Port every module.",
            "agents": agents,
            "budget": 100_000,
            "roles": {"default": "synthetic"},
            "models": {"synthetic": model},
            "limits": {"steps": 1_000_000},
        }
    )


async def write_run(home: Path, repo: Path, config: Config, events: int) -> RunFolder:
    repo.mkdir()
    for number in range(_MODULES):
        (repo / f"module_{number}.py").write_text(f"VALUE = {number}\n" * 100)
    for command in ("init -q", "add .", "-c user.name=u -c user.email=u@example.com commit -qm Start"):
        git(repo, *command.split())
    run = new_run(home, repo)
    start = take_start(repo, home, run.repository, config, None).start
    journal = Journal(run.journal)
    tracker, store, agents = Tracker(journal), Store(run.repository, journal), config.agents or 1
    swarm = _Swarm(journal, store, Trunk(store, journal, start), TaskTree(journal, 4 * agents, 4))
    journal.add(e.RunCreated(run.name, str(repo), "", start, start))
    roles = dict.fromkeys(("lead", "worker", "merger"), MODEL)
    journal.add(e.SessionStarted(config.model_dump(mode="json"), config.budget, agents, roles))
    swarm.begin(config.goal, agents - 1)
    published = 0
    while tracker.progress.events < events:
        swarm.step()
        if swarm.calls % 100 == 0:
            await journal.flush()
        if tracker.progress.events - published > events // 8:  # The last landings reach no pack.
            published = tracker.progress.events
            await store.publish()
    swarm.leave_calls_in_flight()
    await journal.flush()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})  # A crash stores no last snapshot.
    await store.close()
    await journal.close()
    return run


class _Swarm:
    """A lead, and workers that take steps in turn. One that finishes lands its file and is given another task."""

    def __init__(self, journal: Journal, store: Store, trunk: Trunk, board: TaskTree) -> None:
        self._journal, self._store, self._trunk, self._board = journal, store, trunk, board
        self._chance = random.Random(0)
        words = ["def", "return", "self.value", "import", "passed", "assert", "the", "parser", "in", "0.12s", "=", "\n"]
        self._prose = " ".join(self._chance.choices(words, k=20_000))
        self._workers: list[str] = []
        self._steps: dict[str, int] = {}
        self._last_step: dict[str, int] = {}
        self._bases: dict[str, str] = {}
        self._turn = self.calls = 0

    def begin(self, goal: str, workers: int) -> None:
        self._lead = self._open("1/lead", TaskSpec("lead", goal, "lead"))
        self._workers = [self._delegate("") for _ in range(workers)]

    def step(self) -> None:
        self._turn += 1
        task = self._board.latest[self._workers[self._turn % len(self._workers)]]
        step, path = self._steps[task.key], f"ported/{self._turn % len(self._workers) % 32}/{task.agent}.py"
        if step == self._last_step[task.key]:
            self._finish(task, path)
        elif step % 3:
            key = self._call(task, "bash", command=f"grep -rn value_{step} . | head -40")
            self._answer(task, key, "bash", self._text(self._chance.choice(_RESULT_BYTES)))
        else:
            content = self._text(600)
            key = self._call(task, "write", path=path, content=content)
            files = {path: Entry(FILE, self._store.save(content.encode()))}
            self._journal.add(e.FilesSaved(self._bases[task.key], files, key=task.key))
            self._answer(task, key, "write", f"Wrote {path}.")

    def leave_calls_in_flight(self) -> None:
        self._call(self._lead, "wait_for_updates")
        self._journal.add(e.Waiting("agents", agent="lead"))
        for name in self._workers[::2]:
            self._reserve(self._board.latest[name])

    def _finish(self, task: Task, path: str) -> None:
        summary = self._text(400)
        key = self._call(task, "finish", summary=summary)
        self._journal.add(e.Waiting("landing", agent=task.agent))
        files = {path: Entry(FILE, self._store.save(self._text(600).encode()))}
        draft = self._trunk.draft(self._trunk.head, files, task.agent, f"{task.spec.title}\n\n{summary}")
        self._trunk.advance(draft, key)
        self._journal.add(e.HeadJudged(draft.commit.oid, False, len(self._trunk.commits), 100_000))
        handoff = Handoff(task.key, task.agent, summary, commit=draft.commit.oid)
        self._answer(task, key, "finish", "Landed.", handoff)
        self._board.close_task(handoff)
        self._board.mail.read(f"{key}/read", "lead", 1)
        self._delegate(task.agent)

    def _delegate(self, agent: str) -> str:
        brief = f"Port module {len(self._steps)}\n{self._text(500)}"
        key = self._call(self._lead, "delegate_agent", task=brief)
        title = brief.partition("\n")[0]
        task = self._open(key, TaskSpec("worker", brief, agent, title, "implement", parent="1/lead", notify=True))
        self._answer(self._lead, key, "delegate_agent", f"Started {task.agent}.")
        if self._steps["1/lead"] % _LEAD_STEPS_A_CONTEXT == 0:
            self._journal.add(e.Prompted(self._text(4000), fresh=True, agent="lead", key=f"{key}/compacted"))
        return task.agent

    def _open(self, key: str, spec: TaskSpec) -> Task:
        task = self._board.open_task(key, spec)
        self._steps[key], self._last_step[key] = 0, self._chance.randint(*_STEPS_A_TASK)
        self._bases[key] = self._trunk.head.oid
        self._journal.add(e.Waiting("workspace", agent=task.agent))
        self._journal.add(e.FilesSaved(self._bases[key], {}, key=key))
        self._journal.add(e.Prompted(spec.brief, agent=task.agent, key=key))
        return task

    def _reserve(self, task: Task) -> str:
        self.calls += 1
        self._steps[task.key] += 1
        key = f"{task.key}/{self._steps[task.key]}"
        self._journal.add(e.Reserved(self.calls, task.spec.role, MODEL, 0.1, 70_000, agent=task.agent, key=key))
        return key

    def _call(self, task: Task, tool: str, /, **arguments: str) -> str:
        key, usage = self._reserve(task), Usage(40_000, 150, 39_000)
        reply = Reply(self._text(150), (ToolCall(f"call_{self.calls}", tool, json.dumps(arguments)),), usage)
        self._journal.add(e.Settled(self.calls, CALL_USD, 40_150, usage, agent=task.agent, key=key))
        self._journal.add(e.Replied(reply, agent=task.agent, key=key))
        detail = next(iter(arguments.values()), "")[:200]
        self._journal.add(e.CallStarted(tool, detail, agent=task.agent, key=f"{key}.0"))
        self._last_call = reply.calls[0].id
        return f"{key}.0"

    def _answer(self, task: Task, key: str, tool: str, text: str, handoff: Handoff | None = None) -> None:
        self._journal.add(e.CallReturned(self._last_call, tool, text, handoff=handoff, agent=task.agent, key=key))

    def _text(self, size: int) -> str:
        start = self._chance.randrange(len(self._prose) - size)
        return self._prose[start : start + size]
