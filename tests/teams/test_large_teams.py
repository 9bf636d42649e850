import resource

import pytest

from benchmarks.swarm import run_shoal
from benchmarks.swarm_server import Script
from shoal.journal import events
from tests.support.project import FINISH, bash, delegate, steps, together, write
from tests.support.server import call, say


@pytest.mark.slow
def test_the_swarm_benchmark_has_every_agent_at_work_at_once():
    figures = run_shoal(Script(workers=3, steps=4, latency=0), min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    assert (figures["peak_agents_at_work"], figures["landings"]) == (3, 3)


def test_a_worker_that_has_landed_is_not_brought_up_to_the_trunk(project):
    worker = steps(lambda turn: write(turn.first.strip(), "done"))
    run = project.commit({}).run(team="lead", teams={"lead": {"tasks": ["a", "b", "c"]}}, worker=worker)

    assert (run.files(), run.report["kept"]) == ({"a", "b", "c"}, {})
    assert len({(event.key, event.base) for event in run.events(events.FilesSaved)}) == 3


def test_a_compacted_lead_is_told_of_only_so_many_workers(project, monkeypatch):
    monkeypatch.setattr("shoal.agents.context.compaction._MOST_WORKERS_NAMED", 2)
    opening = iter([together(delegate(f"Task {number}") for number in range(5)), call("wait_for_updates")])

    def lead(turn):
        if "Your context is nearly full" in turn.last:
            return say("Notes.")
        return FINISH if "was compacted" in turn.first else next(opening, bash(f"seq {turn.step} 2000"))

    run = project.commit({}).run(team="lead", lead=lead, worker=steps(), limits={"compact_at": 12_000})

    (compacted,) = [event.text for event in run.events(events.Prompted, "lead") if event.fresh]
    (line,) = [line for line in compacted.splitlines() if line.startswith("Your workers:")]
    assert (line.count("worker-"), line.endswith(", and 3 more")) == (2, True)
