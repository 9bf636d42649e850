"""A mechanism is added by adding its file, and the engine's general parts need none."""

import sys

from shoal import TaskSpec, Team, mechanisms
from shoal.teams.solo import SOLO
from tests.support.project import FINISH, bash, steps, write
from tests.support.server import call

NO_TODO = """
from pydantic import BaseModel

from shoal.agents.tools.base import Tool
from shoal.mechanisms.base import Mechanism


class NoTodo(Mechanism):
    refused = 0

    @classmethod
    def tools(cls, config, role, decides):
        async def count(call, _):
            return f"Refused so far: {call.hub.mechanism(cls).refused}."

        return [Tool("count_refusals", "How many changes were refused.", Nothing, count)]

    def briefing(self, task):
        return "Leave no TODO."

    def check_merged(self, merged):
        if any("TODO" in edit.new for edit in merged.edits.values()):
            self.refused += 1
            return "It holds a TODO."
        return ""

    def caveats(self, delivered):
        return [f"{self.refused} change held a TODO."]


class Nothing(BaseModel):
    pass
"""


def test_a_mechanism_in_one_new_file_gives_a_tool_a_briefing_a_refusal_and_a_caveat(project, tmp_path, monkeypatch):
    (folder := tmp_path / "more").mkdir()
    (folder / "no_todo.py").write_text(NO_TODO)
    monkeypatch.setattr(mechanisms, "__path__", [*mechanisms.__path__, str(folder)])
    worker = steps(write("a", "TODO"), FINISH, call("count_refusals"), write("a", "done"))
    try:
        run = project.commit({}).run(worker=worker)
    finally:
        sys.modules.pop("shoal.mechanisms.no_todo", None)

    assert (run.status, run.file("a")) == ("finished", "done")
    assert "Leave no TODO." in run.server.turns[0].messages[0].text
    assert "It holds a TODO." in run.results("worker-1")[1]
    assert run.results("worker-1")[2] == "Refused so far: 1."
    assert "1 change held a TODO." in run.report["caveats"]


def test_a_team_without_claims_can_wait_on_how_the_work_stands(project):
    async def play(crew, options):
        async def second():
            seen = await crew.when("landed", lambda now: now.landings if now.landings and not now.working else None)
            await crew.work("second", TaskSpec("worker", f"after-{seen}"))

        await crew.together([crew.work("first", TaskSpec("worker", "first")), second()])

    team = Team(name="waits", roles=SOLO.roles, prompts=SOLO.prompts, options=SOLO.options, play=play)
    run = project.commit({}).run(worker=steps(lambda turn: write(turn.first.split()[0], "x")), team_object=team)

    assert (run.status, run.files()) == ("finished", {"first", "after-1"})


def test_agents_are_told_of_a_protected_folder_only_if_all_its_files_are(project):
    files = {"src/contest/rules.py": "", "src/contest/play.py": "", "golden/a/1": "", "golden/b": ""}
    check = {"command": "true", "protect": ["src/contest/rules.py", "golden/**"]}
    run = project.commit(files).run(worker=steps(bash("true")), check=check, limits={"rounds": 1})

    assert "cannot be changed: src/contest/rules.py, what is already in golden/." in run.server.turns[0].system
