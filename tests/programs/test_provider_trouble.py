"""The real programs behind a provider that fails, refuses and has little money left."""

import pytest

from shoal.journal import events as e
from tests.support import gemini_as_sent
from tests.support.programs import APIS, acts, played, shell
from tests.support.server import disconnect, error_in_200, stream_error
from tests.support.variants import thorough

NAMES = [name if name in ("claude", "codex") else thorough(name) for name in APIS]
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", NAMES)]
RUN = {"check": {"command": "test -f made"}, "strict": False}


@pytest.fixture(autouse=True)
def _quick_and_lenient(monkeypatch):
    monkeypatch.setattr("shoal.models.pacing.limiter._FIRST_DELAY", 0.005)
    gemini_as_sent.accept(monkeypatch)


def test_it_notices_no_trouble_and_works_on_what_is_left_of_the_cap(project, name):
    faults = [
        *[lambda turn: stream_error(429), lambda turn: stream_error(529)] * 2,
        lambda turn: shell("touch danger")(turn).then_error(529),
        lambda turn: error_in_200(503),
        lambda turn: disconnect(),
    ]

    def work(turn):
        return faults.pop(0)(turn) if faults else shell("touch made")(turn).with_(seconds=2)

    # A reply of max_output would cost more than the whole cap.
    model = {"max_output": 32_000, "price": {"input": 0.01, "output": 100.0}}
    run = project.commit({"a": "1"}).run(**played(worker=name), worker=acts(work), **RUN, model=model, budget=3)

    assert (run.status, run.files(), run.server.rejections) == ("passed", {"a", "made"}, []), run.reason
    assert [event.handoff.problem for event in run.events(e.TaskClosed)] == [""]
    assert all(turn.max_output < 30_000 for turn in run.server.turns)
    assert run.server.dollars(0.01, 100) <= run.report["cost_usd"] <= 3


def test_a_refused_call_is_never_run_and_the_summary_names_the_refusal(project, name):
    script = acts(shell("echo looked"), lambda turn: shell("touch made")(turn).with_(stop="refusal"))
    run = project.commit({"a": "1"}).run(**played(worker=name), worker=script, **RUN, limits={"rounds": 2})

    assert "touch" not in str(run.events(e.ProgramCalled)) and run.status == "failed"
    assert any("withheld the reply to 2 calls" in caveat for caveat in run.report["caveats"])
    assert "the provider refused its reply (" in run.reason
    assert [turn.step for turn in run.server.turns if turn.tools] == [0, 1, 0, 1]
