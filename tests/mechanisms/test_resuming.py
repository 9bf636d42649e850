import random

import pytest

from shoal.core.errors import UsageError
from tests.mechanisms.test_green_mark import BREAK, LIBRARY
from tests.mechanisms.test_megafiles import FLAG, SMALL, START, edit
from tests.mechanisms.test_review import lenses
from tests.runs.test_crash import run_until_event
from tests.support.project import FINISH, bash, steps, write
from tests.support.server import call, say
from tests.support.swarms import CASES, KEEP_BOTH, NO_FINDINGS, at_once, each, tree
from tests.support.variants import mainly

SPLIT = "head -30 big.sh > low.sh; tail -n +31 big.sh > high.sh; printf '. ./low.sh\\n. ./high.sh\\n' > big.sh"


def doing(answer):
    return lambda turn: answer if not turn.step or "interrupted" in turn.last else FINISH


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("gate", mainly("after", ["after", "before"]))
def test_each_mechanism_opens_its_task_once_however_often_the_run_is_killed(project, gate):
    scripts = {
        "planner": steps(call("decide", id="d", question="Which?", answer="One"), at_once("a", "b", "c")),
        "worker": each(
            a=doing(FLAG + edit(3, "a")),
            b=doing(write("r.sh", "# [[decision: d]]\n") + call("dispute_decision", ids=["d"], why="No.")),
            c=doing(BREAK + write("c.py", "c\n")),
            Repair=doing(write("user.sh", "wants=ms\n")),
            Bring=doing(write("r.sh", "# [[decision: d]] new\n")),
            Fix=doing(write("fixed", "")),
        ),
        "splitter": doing(bash(SPLIT)),
        "merger": KEEP_BOTH,
        "reconciler": doing(write("docs/decisions/d.md", "# Decision d: Which?\n\nTwo\n")),
        "reviewer": lambda turn: (
            say("FINDING c.py:1: bad") if "c.py" in turn.first and "LATE" in turn.first else NO_FINDINGS
        ),
    }
    review = lenses(early={"blocks": True}, late={"focus": "LATE"})
    settings = {"team": "tree", "gate": gate, "agents": 2, "check": CASES, "megafiles": SMALL, "review": review}
    project.commit(START | LIBRARY).run(worker=steps())  # Imports the provider for every child.
    project.forget_runs()
    chance, kills = random.Random(gate), 0
    with project.serving(**scripts) as server:
        while run_until_event(project, server, chance.randint(25, 80), **settings):
            kills += 1
            assert kills < 60
    run = project.outcome()

    assert (kills > 3, run.status) == (True, "passed")
    assert run.report["health"]["engine_tasks"] == dict.fromkeys(
        ["split", "dispute", "decision", "regression", "finding"], 1
    )
    assert ["value_3=a" in run.file("low.sh"), "new" in run.file("r.sh"), "fixed" in run.files()] == [True] * 3


def test_a_set_up_that_cannot_work_is_named_at_the_start(project):
    project.commit({"one.py": "", ".gitignore": "field-guide/\n", "docs/decisions/a.md": "# Decision: rows\n"})
    with pytest.raises(UsageError, match=r"decisions\.folder cannot be one\.py"):
        tree(project, decisions={"folder": "one.py"})

    notes = project.run(
        worker=steps(), guide={"enabled": True}, decisions={"enabled": True}, review={"lenses": {"x": {}}}
    ).notes()
    assert all(said in notes for said in ("Git ignores docs/field-guide", "reviews are off", "No decision was found"))
