"""The documented API, used in ways that no built-in team uses it."""

import asyncio
import json
import math
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from shoal import Change, Role, Section, TaskSpec, Team, Tool, UsageError, WaitFor
from shoal.testing import Rehearsal, call

FINISH = call("finish", summary="Done.")


def team_of(play, run=None, *, boss=None, **more):
    """A boss with the one tool `act`, and workers."""
    tools = [Tool("act", "Act.", Section, run)] if run else []
    roles = [Role("boss", "any", tools, **(boss or {})), Role("worker", "any")]
    return Team(**{"name": "odd", "prompts": {"any": "Work."}, "roles": lambda options: roles, "play": play} | more)


async def boss_alone(crew, options):
    await crew.work("boss", TaskSpec("boss", "Lead.", agent="boss"))


def model(turn):
    """The boss acts once. A worker writes the file that its brief names."""
    if turn.step == 0 and turn.role == "boss":
        return call("act")
    if turn.step == 0 and "Write " in turn.task:
        return call("write", path=turn.task.split("Write ")[1].split(".")[0], content="text\n")
    return FINISH


def start(tmp_path, team, **settings):
    rehearsal = Rehearsal(tmp_path, {"README": "Hello.\n"})
    return rehearsal, rehearsal.start("Go.", team=team, model=model, settings={"limits.rounds": 1} | settings)


def keys(run, kind):
    return [event["key"] for event in run.events() if event["kind"] == kind]


def test_one_call_delegates_sends_and_reads_several_times_and_repeats_none_after_a_resume(tmp_path):
    lives = []

    async def act(call, arguments):
        seen = [len(await call.subtasks())]
        specs = [TaskSpec("worker", f"Write {name}.", agent=name, notify=True) for name in "abc"]
        await call.delegate(specs[0])
        await call.send(agent="a", text="First.")
        await call.send(agent="a", text="Second.")
        await asyncio.gather(*map(call.delegate, specs[1:]))
        seen.append(sorted(await call.workers()))
        while news := await call.wait_for_letters():
            seen.append(news)
            assert len(seen) < 6
        lives.append(seen)
        assert len(lives) > 1, "The first life ends here."
        return "Acted."

    team = team_of(boss_alone, act)
    rehearsal, run = start(tmp_path, team)
    assert "The first life ends here" in run.reason
    run = rehearsal.resume(run, team=team, model=model)
    assert (run.status, [rehearsal.read(run, name) for name in "abc"]) == ("finished", ["text\n"] * 3)
    assert lives[0] == lives[1]
    assert (*lives[0][:2], "".join(lives[0][2:]).count(" finished.")) == (0, ["a", "b", "c"], 3)
    assert keys(run, "TaskOpened") == ["1/boss", "1/boss/1.0", "1/boss/1.0+1", "1/boss/1.0+2"]
    assert [key for key in keys(run, "LetterSent") if "handoff" not in key] == ["1/boss/1.0", "1/boss/1.0+1"]


def test_one_call_publishes_twice(tmp_path):
    texts = []

    async def act(call, arguments):
        texts.extend([(await call.research.publish("insight", text)).record.text for text in ("One.", "Two.")])
        return "Acted."

    async def play(crew, options):
        await crew.work("boss", TaskSpec("boss", "Think.", output="explore"))

    start(tmp_path, team_of(play, act, competes=True), **{"check.score": "echo 1"})
    assert texts == ["One.", "Two."]


def test_unsound_specs_are_refused_before_they_are_journalled(tmp_path):
    wrong = {
        "is for call.delegate": {"notify": True},
        "leave `parent`": {"parent": "made-up"},
        "no role": {"role": "nobody"},
        "`after` takes": {"after": ("made-up",)},
        r"\$\.attach": {"attach": "README"},
        r"\$\.output": {"output": "merge"},
        "own tasks": {"chore": "review"},
        "competes": {"output": "explore"},
        "take a number": {"ceiling": math.nan},
        "name folders": {"workspace": "a/../../up"},
        "keep them short": {"workspace": "x" * 250},
        "`start` takes": {"start": Change("0" * 40, {})},
        "a handoff or a call": {"start": Change("main", {})},
    }

    async def play(crew, options):
        for number, (message, fields) in enumerate(wrong.items()):
            with pytest.raises(ValueError, match=message):
                await crew.work(f"wrong-{number}", TaskSpec("worker", "Write a.").but(**fields))
        await crew.work("right", TaskSpec("worker", "Write a."))

    _, run = start(tmp_path, team_of(play))
    assert (run.status, keys(run, "TaskOpened")) == ("finished", ["1/right"]), run.reason


def test_unusual_names_and_amounts_work_and_unlanded_work_is_kept_under_them(tmp_path):
    async def act(call, arguments):
        return "Acted."

    async def play(crew, options):
        assert await crew.decide("best", -math.inf) == -math.inf
        assert (await crew.work("poor", TaskSpec("boss", "Lead.", ceiling=-0.5, supervised=True))).problem
        await crew.work("rich", TaskSpec("boss", "Lead.", ceiling=math.inf))
        await crew.work("a", TaskSpec("code reviewer", "Write a.", workspace="feature/" + "x" * 99))
        await crew.work("b", TaskSpec("code reviewer", "Write b.", output="propose"))
        await crew.work("c", TaskSpec("qa/lead: 2", "Write c.", output="propose", workspace="our copy/"))

    tools = [Tool(name, "Act.", Section, act) for name in ("act", "act", "my.act")]
    roles = [Role(name, "any", tools) for name in ("boss", "code reviewer", "code reviewer", "qa/lead: 2")]
    _, run = start(tmp_path, team_of(play, roles=lambda options: roles), budget=10)
    assert (run.status, run.landed) == ("finished", 1), run.reason
    assert sorted(ref.split("/", 3)[3] for ref in run.kept) == ["code%20reviewer-2", "shared-our%20copy%2F"]


def test_a_run_that_stored_a_task_with_nobody_to_notify_resumes(tmp_path, monkeypatch):
    stored = []

    async def play(crew, options):
        await crew.work("one", TaskSpec("worker", "Write a.", notify=True))
        stored.append(True)
        assert len(stored) > 1

    with monkeypatch.context() as patch:
        patch.setattr("shoal.tasks.soundness.require_sound", lambda *_, **__: None)
        rehearsal, run = start(tmp_path, team := team_of(play))
    run = rehearsal.resume(run, team=team, model=model)
    assert (run.status, rehearsal.read(run, "a")) == ("finished", "text\n")


def test_a_crew_takes_its_documented_arguments_by_name(tmp_path):
    async def play(crew, options):
        spec = TaskSpec(
            "worker", "Write a.", output="propose", ceiling=1, account="all", scope=["a"], attach=["README"]
        )
        (draft,) = await crew.together(coroutines=[crew.work(key="a draft/é", spec=spec)])
        assert "+text" in await crew.diff(handoff=draft)
        assert (await crew.judge(proposal=draft), await crew.kept(handoff=draft)) == (None, [])
        assert (await crew.run(key="cat", command="cat a", over=[draft], timeout=9, limit=99)).output == "text\n"
        assert [await crew.read(path=path) for path in ("README", "a", "../up", "")] == ["Hello.\n", "", "", ""]
        assert await crew.files(key="files", patterns="*", editable=True) == ["README"]
        (await crew.decide(key="list", value=(1,))).append(2)
        assert await crew.decide(key="list", value=None) == [1]
        assert await crew.when(key="now", choose=lambda outlook: outlook.working) == 0
        await crew.decline(proposal=draft, why="Not yet.")
        assert [(await crew.accept(proposal=draft)).outcome for _ in range(2)] == ["landed"] * 2
        later = TaskSpec("worker", "Write b.", after=[draft.task], workspace="our copy", start=draft.change)
        assert (await crew.work("later", later)).commit
        assert (await crew.work("poor", TaskSpec("worker", "Write c.", ceiling=0, supervised=True))).problem
        assert not (await crew.work("asked", TaskSpec("worker", "", output="answer", agent="x"))).problem
        await crew.work("last", TaskSpec("worker", "Write d.", claim="d", group="g", apart=True, sees_goal=False))

    _, run = start(tmp_path, team_of(play))
    assert (run.status, run.landed) == ("finished", 3), run.reason


def test_a_team_has_prompt_folders_as_text_and_settings_as_a_user_writes_them(tmp_path):
    (tmp_path / "any.md").write_text("From a folder, with claims {{ claims.enabled }}.")

    async def act(call, arguments):
        task, _ = await call.delegate(TaskSpec("worker", f"Write {call.limits.steps}."))
        return WaitFor(task)

    settings = {"limits.steps": 7, "claims": True, "check": "test -f 7"}
    rehearsal, run = start(tmp_path, team_of(boss_alone, act, prompts=[str(tmp_path)], settings=settings))
    assert (run.status, rehearsal.turns[0].system) == ("passed", "From a folder, with claims True.")


@pytest.mark.parametrize("result", [None, WaitFor(("task", "note"))])
def test_a_tool_that_returns_something_else_is_named(tmp_path, result):
    async def act(call, arguments):
        return result

    _, run = start(tmp_path, team_of(boss_alone, act))
    assert run.reason.startswith(f"The team odd failed: TypeError: its tool act returned {result!r}")


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("not a pydantic class", {"roles": lambda _: [Role("a", "any", [Tool("b", "", dict, print)])]}),
        ("needs a judge", {"competes": True}),
        ("has 0 places", {"places": lambda _: 0}),
        ("team's settings: limits.step is not", {"settings": {"limits.step": 1}}),
    ],
)
def test_an_unsound_team_is_refused_at_the_start(tmp_path, message, fields):
    with pytest.raises(UsageError, match=message):
        start(tmp_path, team_of(boss_alone, **fields))


class Colour(Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]
    colour: Colour


class Dog(BaseModel):
    kind: Literal["dog"]


class Node(BaseModel):
    children: list["Node"]


def parameters(arguments):
    return Tool("a", "", arguments, print).schema().parameters


def test_a_schema_holds_nested_classes_and_every_type_of_a_union():
    class Arguments(BaseModel):
        colour: Colour | None = Field(None, description="Which.")
        pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
        either: int | str | None
        null_first: None | int  # noqa: RUF036

    found = parameters(Arguments)["properties"]
    assert "$" not in json.dumps(found)
    assert found["colour"] == {"enum": ["red"], "type": "string", "description": "Which."}
    assert found["pets"]["items"]["oneOf"][0]["properties"]["colour"]["enum"] == ["red"]
    assert found["either"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert found["null_first"] == {"type": "integer"}


def test_a_schema_keeps_the_definition_of_a_class_that_holds_itself():
    class Arguments(BaseModel):
        children: list[Node]

    for found in map(parameters, (Node, Arguments)):
        assert found["required"] == ["children"]
        assert "#/$defs/Node" in json.dumps(found["properties"])
        assert "children" in found["$defs"]["Node"]["properties"]


def test_a_role_has_every_rule_at_once_and_a_capital_letter(tmp_path):
    async def act(call, arguments):
        assert (await call.allowance(), call.refusals, call.change.files, call.role.name) == (10, 0, {}, "boss")
        assert (await call.text_of(path="README"), await call.read_letters()) == ("Hello.\n", "")
        assert "left out" in await call.bounded(text="long " * 99, limit=0)
        await call.delegate(TaskSpec("Scribe.2", "Write a.", share=0.5))
        await call.delegate(TaskSpec("Scribe.2", "Write b.", output="propose", notify=True))
        return ""

    async def unless_twice(call):
        await call.keep(value=call.refusals)
        return "" if call.refusals else "Again."

    async def play(crew, options):
        assert await crew.kept(await crew.work("boss", TaskSpec("boss", "Lead."))) == [0, 1]

    rules = {"follows_trunk": True, "lands_only_docs": True, "wakes": True, "letter_bytes": 1, "most_letters": 0}
    boss = Role("boss", "any", [Tool("act", "", Section, act, repeatable=False)], before_finish=unless_twice, **rules)
    roles = [boss, Role("Scribe.2", "any", model="openai:other"), Role("spare", "any", borrows_model=True)]
    _, run = start(tmp_path, team_of(play, roles=lambda options: iter(roles)), budget=10)
    assert (run.status, run.landed, len(run.kept)) == ("finished", 1, 1), run.reason
