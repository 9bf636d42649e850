"""The Agent Client Protocol, with a stand-in agent."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from shoal.core.conversation import Usage
from shoal.journal import events as e
from shoal.programs.drivers.acp import ACP
from shoal.programs.drivers.output_events import Began, Called, Failed, Returned, Said, Used
from tests.support import acp_agent
from tests.support.launches import launch
from tests.support.swarms import CASES, suite
from tests.support.variants import thorough

AGENT = [sys.executable, "-IS", "-c", Path(acp_agent.__file__).read_text()]


@pytest.fixture
def talk(tmp_path):
    async def signs(*ways, **changes):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        agent = await asyncio.create_subprocess_exec(*AGENT, *ways, cwd=tmp_path, **pipes)
        found = [sign async for sign in ACP.talk(launch(**changes), agent.stdout, agent.stdin)]
        assert await agent.wait() == 0
        return found

    return lambda *ways, **changes: asyncio.run(asyncio.wait_for(signs(*ways, **changes), 60))


def test_a_turn_becomes_signs_and_the_agent_gets_nothing_of_the_host(talk):
    *first, report, used = talk()

    assert first == [
        Began("s1"),
        Said("I will edit."),
        Called("1", "edit", '{"path": "old"}'),
        Returned("1", "Edited"),
        Used(Usage(), 0.5, usd_is_total=True),
    ]
    assert used == Used(Usage(100, 50, 60), 0.5, usd_is_total=True)
    heard = json.loads(report.text)
    offered = heard["initialize"]["clientCapabilities"]
    assert not (offered["terminal"] or any(offered["fs"].values()))
    assert heard["read"] == -32601
    assert heard["permission"] == {"outcome": {"outcome": "selected", "optionId": "allow_once"}}
    server = {"name": "shoal", "command": "bash", "args": ["/folder/tools.sh"], "env": []}
    assert heard["session/new"]["mcpServers"] == [server]
    assert heard["session/prompt"]["prompt"] == [{"type": "text", "text": "Do the job."}]


@pytest.mark.parametrize(("ways", "method"), [(["loads"], "session/load"), (["loads", "resumes"], "session/resume")])
def test_it_goes_on_with_a_session_whose_history_is_no_news(talk, ways, method):
    first, report = (sign.text for sign in talk(*ways, conversation="s1") if isinstance(sign, Said))

    assert first == "I will edit."
    assert json.loads(report)[method]["sessionId"] == "s1"


@pytest.mark.parametrize(
    ("way", "problem"),
    [
        ("session/new", "Authentication required"),
        ("newer", "it speaks version 2 of the protocol, and not 1"),
        ("refuses", "its turn ended with refusal"),
    ],
)
def test_what_went_wrong_is_named(talk, way, problem):
    assert talk(way)[-1] == Failed(problem)


def test_an_agent_that_dies_keeps_its_last_words_and_reports_no_tokens(talk):
    signs = talk("dies")

    assert "initialize" in signs[-1].text
    assert not any(sign.usage.input for sign in signs if isinstance(sign, Used))


@pytest.mark.parametrize("ways", [thorough(["lingers"]), ["loads", "session/load"]])
def test_after_a_refusal_one_that_cannot_load_starts_anew_with_the_brief(project, ways):
    run = project.commit(suite(old="test -f old", new="test -f new") | {"old": ""}).run(
        roles={"worker": "mine:worker"}, programs={"mine": {"kind": "acp", "command": [*AGENT, *ways]}}, check=CASES
    )

    assert run.file("new") == "made\n"
    assert [event.conversation for event in run.events(e.ProgramBegan)] == ["s1", "", "s1"]
    heard = json.loads(run.events(e.ProgramSaid)[-1].text)
    assert heard["is_here"]
    assert "Do the job." in (prompt := heard["session/prompt"]["prompt"][0]["text"])
    assert "Your work was handed in" in prompt
