"""Runs in which a provider refuses or spoils a reply, or the model only thinks."""

import pytest

from tests.support.project import steps, write
from tests.support.server import all_thinking, say
from tests.support.variants import slow

ONE_FILE = {"a.txt": "a\n"}


@pytest.mark.parametrize(
    ("api", "mode", "answer"),
    [
        ("anthropic", "tools", write("b.txt", "b").with_(stop="refusal")),
        slow("chat", "commands", say("```bash\ntouch b.txt\n```").with_(stop="filter")),
    ],
)
def test_a_refused_conversation_is_not_run_or_sent_again(project, api, mode, answer):
    outcome = project.commit(ONE_FILE).run(api=api, model={"mode": mode}, limits={"rounds": 2}, worker=steps(answer))
    assert (outcome.status, outcome.results("worker-1"), outcome.files()) == ("incomplete", [], {"a.txt"})
    assert [turn.step for turn in outcome.server.turns] == [0, 0]
    assert "the provider refused its reply (" in outcome.reason
    assert any("withheld the reply to 2 calls" in caveat for caveat in outcome.report["caveats"])
    assert outcome.report["cost_usd"] == pytest.approx(outcome.server.dollars())


def test_the_model_is_told_of_its_slips_and_goes_on(project):
    script = steps(write("c.txt", "c").with_(stop="malformed"), all_thinking(), write("b.txt", "b"))
    with project.commit(ONE_FILE).serving(worker=script) as server:
        done = project.command("run", "--config", project.config_file(server, api="gemini"))
    assert done.returncode == 0 and project.outcome().files() == {"a.txt", "b.txt"}
    assert "discarded your reply (MALFORMED_FUNCTION_CALL)" in server.turns[1].last
    assert "all reasoning, and reached the output limit" in server.turns[2].last
    assert "MALFORMED_FUNCTION_CALL" in done.stdout


def test_a_call_settles_on_the_cost_that_openrouter_reports(project):
    script = steps(write("b.txt", "b").with_(cost=0.238))
    outcome = project.commit(ONE_FILE).run(api="openrouter", model={"id": "openrouter:maker/m"}, **{"maker/m": script})
    assert outcome.report["cost_usd"] == pytest.approx(outcome.server.dollars())
    assert outcome.report["cost_usd"] > 0.238
