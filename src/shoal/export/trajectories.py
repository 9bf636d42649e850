"""A run as ATIF trajectories: one for each agent, and one for the run that leads to them all."""

import heapq
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.metadata import version
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import TextIO

from shoal.export.folder import replacing
from shoal.export.source import ExportSource
from shoal.export.step_builder import StepBuilder, start_of
from shoal.export.steps import AtifStep, Json, Totals, present
from shoal.export.task_index import TaskIndex
from shoal.journal import events as e
from shoal.journal.reports.evidence import changed_tests_json, proof_fields

SCHEMA = "ATIF-v1.8"
TOP = "trajectory.json"
_HEAD = re.compile(rb'\{"schema_version":"ATIF-v[\d.]+","trajectory_id":"shoal/[^/"]+(?:/([^/"]+))?",')
_AGENT_NOTES = (
    "The system prompt and the tools' definitions are not recorded. The metrics are this agent's own, without those "
    "of its subagents. A system step is a note for the reader, unless it has context_management."
)
_RUN_NOTES = "The run itself calls no model. Its tokens and cost are the sums over the trajectories of all its agents."


def write_trajectories(source: ExportSource, out: Path) -> int:
    """Write the trajectories into `out`, and return how many agents there are."""
    with closing(TaskIndex(source)) as tasks:
        names = map(file_of, chain([""], tasks.agents()))
        with replacing(out, names, _is_ours) as draft:
            return _Writer(source, tasks, draft).write_all()


def file_of(agent: str) -> str:
    return f"trajectory.{agent}.json" if agent else TOP


def _is_ours(name: str, head: bytes) -> bool:
    """Whether an export wrote this file. A copy under another name is the user's."""
    found = _HEAD.match(head)
    return found is not None and name == file_of((found[1] or b"").decode(errors="replace"))


class _Writer:
    def __init__(self, source: ExportSource, tasks: TaskIndex, folder: Path) -> None:
        self._source, self._tasks, self._folder = source, tasks, folder
        self._sessions = list(source.read(e.SessionStarted))
        self._run = source.stored.folder.name
        self._version = version("shoal")
        self._totals = Totals()
        self._status = ""

    def write_all(self) -> int:
        agents = 0
        for agent in self._tasks.agents():
            self._write_agent(agent)
            agents += 1
        with self._open("") as file:
            steps = self._write_steps(file, "", self._run_steps())
            status = self._status or ("running" if self._source.stored.is_running else "interrupted")
            extra = {"status": status, "agents": agents, "events": self._source.stored.count}
            agent_json = {"name": "shoal", "version": self._version}
            self._close(
                file, agent=agent_json, notes=_RUN_NOTES, final_metrics=self._totals.as_json(steps), extra=extra
            )
        return agents

    def _write_agent(self, agent: str) -> None:
        builder = StepBuilder(self._totals)
        with self._open(agent) as file:
            steps = self._write_steps(file, agent, self._agent_steps(agent, builder))
            agent_json = present(
                name=builder.program or "shoal",
                version="unknown" if builder.program else self._version,
                model_name=builder.model or None,
                extra={"agent": agent, "role": builder.role},
            )
            self._close(file, agent=agent_json, notes=_AGENT_NOTES, final_metrics=builder.totals.as_json(steps))

    def _agent_steps(self, agent: str, builder: StepBuilder) -> Iterator[AtifStep]:
        streams = self._source.read(agent=agent), self._tasks.opened_by(agent), self._sessions
        event: e.Event
        for _, event in heapq.merge(*streams, key=itemgetter(0)):
            if isinstance(event, e.TaskOpened) and event.agent != agent:
                builder.link(event, self._reference(event))
            else:
                builder.apply(event)
            yield from builder.ready()
        builder.end(self._source.stored.is_running)
        yield from builder.ready()

    def _run_steps(self) -> Iterator[AtifStep]:
        goal = None
        own = self._source.read(e.SessionStarted, e.SessionEnded, e.RoundEnded)
        for _, event in heapq.merge(own, self._tasks.opened_by(""), key=itemgetter(0)):
            match event:
                case e.SessionStarted(config=config):
                    self._status = ""
                    extra = present(team=config.get("team"), models=event.models, budget_usd=event.budget)
                    if goal == config.get("goal", ""):
                        yield AtifStep("system", event.time, "The run was resumed.", extra)
                    else:
                        yield AtifStep("user", event.time, goal := config.get("goal", ""), extra)
                case e.TaskOpened():
                    yield start_of(event, self._reference(event))
                case e.RoundEnded():
                    lacking = "\n".join(filter(None, (event.feedback, *event.undone)))
                    yield AtifStep("system", event.time, lacking, {"commit": event.commit})
                case e.SessionEnded():
                    self._status = event.status
                    extra = present(status=event.status, branch=event.branch, commit=event.commit, score=event.score)
                    changed = changed_tests_json(event.changed_tests) or None
                    extra |= present(proof=event.proof and proof_fields(event.proof), changed_tests=changed)
                    yield AtifStep("system", event.time, event.reason, extra)

    def _reference(self, opened: e.TaskOpened) -> Json:
        extra = present(task=opened.key, role=opened.spec.role, chore=opened.spec.chore or None)
        return self._identity(opened.agent) | {"trajectory_path": file_of(opened.agent), "extra": extra}

    def _identity(self, agent: str) -> Json:
        return {
            "trajectory_id": f"shoal/{self._run}/{agent}".rstrip("/"),
            "session_id": self._run,
        }

    def _open(self, agent: str) -> TextIO:
        return (self._folder / file_of(agent)).open("w", encoding="utf-8")

    def _write_steps(self, file: TextIO, agent: str, steps: Iterable[AtifStep]) -> int:
        """Write the steps and return their number. The document is left open, since the rest depends on them."""
        file.write(self._source.json({"schema_version": SCHEMA} | self._identity(agent))[:-1] + ',"steps":[')
        number = 0
        for number, step in enumerate(steps, 1):
            file.write((",\n" if number > 1 else "\n") + self._source.json(step.as_json(number)))
        return number

    def _close(self, file: TextIO, **rest: object) -> None:
        file.write("\n]," + self._source.json(rest)[1:] + "\n")
