"""A run that ended `review` or `incomplete`, through each command and interface that reads a stored run."""

import asyncio
import json

from msgspec.structs import replace

import shoal
from shoal.core.proof import ChangedTest
from tests.cli.scripted import HOSTILE
from tests.export.exports import trajectories
from tests.journal.test_stored_formats import restore
from tests.mcp.test_serving import ask, in_process, refusal
from tests.review.endings import DIFF, REASON, ROUNDING, stored_run


def test_diff_shows_each_changed_test_in_full(project):
    long = replace(ROUNDING, test="t::long", diff="".join(f"+line {number}\n" for number in range(300)))
    stored_run(project, changed=[ROUNDING, long])
    shown = project.command("diff").stdout
    assert "It passes only with changed tests." in shown
    for words in (REASON, "| -    assert price(2.5) == 2", "| +line 299", "1 test fixed", "! GONE: 1 test"):
        assert words in shown
    found, status = (json.loads(project.command(name, "--json").stdout) for name in ("diff", "status"))
    assert (found["status"], found["changed_tests"][0]["diff"]) == ("review", DIFF)
    assert (found["proof"], found["changed_tests"]) == (status["proof"], status["changed_tests"])
    assert found["tests"]["added"] == ["t::new_a", "t::new_b", "t::old_news"]
    assert " review " in project.command("runs").stdout
    assert project.command("status", "--watch").returncode == 4


def test_a_changed_test_cannot_drive_the_terminal_or_forge_a_line(project):
    text = f"{HOSTILE}\rTake it: forged\nTake it: forged".replace("\udc80", "")
    stored_run(project, changed=[ChangedTest(text, text, (text,), text, text, text)])
    for name in ("status", "diff"):
        shown = project.command(name).stdout
        assert "[red]x[/red]" in shown and not {"\x1b", "\x07", "\r"} & set(shown)
        assert not [line for line in shown.splitlines() if line.lstrip().startswith("Take it: forged")]


def test_the_api_and_the_export_have_the_proof_and_the_changed_tests(project):
    stored_run(project)
    run = shoal.open_run(repo=project.root)
    assert (run.status, run.resumable, run.tests_skipped, run.proof["fixed"]) == ("review", False, 2, ["t::fixed"])
    extra = trajectories(project)[""].steps[-1].extra
    assert (extra["status"], extra["proof"]["removed"]) == ("review", ["t::gone"])
    assert extra["changed_tests"] == run.changed_tests and run.changed_tests[0]["reason"] == REASON


def test_an_editor_gets_the_changed_tests_as_untrusted_text(project):
    undone = stored_run(project, "incomplete", changed=())
    run = stored_run(project)

    async def visit():
        async with in_process(project, None) as client:
            for tool in ("run_status", "review_run"):
                answer = await ask(client, tool, run=run.name)
                words = answer.pop("untrusted")
                assert answer["status"] == "review" and REASON not in json.dumps(answer)
                assert words["changed_tests"][0]["diff"] == DIFF and REASON in words["changed_tests"][0]["explanation"]
                assert "1 test fixed: t::fixed" in words["proof"]
            assert "nothing to resume" in await refusal(client, "resume_run", run=run.name)

            words = (await ask(client, "run_status", run=undone.name))["untrusted"]
            assert (words["take"], words["next_steps"][0]) == (None, f"shoal resume {undone.name}")

    asyncio.run(visit())


def test_a_run_stored_without_a_proof_claims_none(project):
    restore(project, 1)
    for name in ("status", "diff"):
        found = json.loads(project.command(name, "--json").stdout)
        assert (found["proof"], found["changed_tests"]) == (None, [])
        assert "kept green" not in project.command(name).stdout
