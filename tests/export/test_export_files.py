import json
import shutil

import pytest

from shoal.cli.commands.export import export_run
from shoal.core.conversation import Reply, ToolCall
from shoal.core.errors import UsageError
from shoal.journal import events as e
from tests.export.exports import journalled, lines, opened, reserved, trajectories
from tests.journal.test_stored_formats import restore


def test_the_command_writes_every_event_of_the_stored_run(project, tmp_path):
    restore(project, 1)
    done = project.command("export", "--format", "Events", "--out", str(tmp_path / "new folder"))

    written = [json.loads(line) for line in (tmp_path / "new folder/events.jsonl").read_text().splitlines()]
    kinds = [type(event).__name__ for event in project.outcome().all_events]
    assert [(line["number"], line["kind"]) for line in written] == list(enumerate(kinds, 1))
    assert f"Wrote {len(kinds)} events" in done.stdout


def test_a_line_is_one_event_whatever_it_holds(project):
    journalled(project, e.Prompted(agent="w", text="a\udcff\0\n\u2028\x85é"), reserved(77, "t/1"))

    *_, prompted, call = lines(project)
    assert prompted["data"] == {"text": "a?\0\n\u2028\x85é"}
    assert (call["number"], call["agent"], call["key"], call["data"]["number"]) == (5, "w", "t/1", 77)


def test_no_key_or_signature_is_in_either_format(project, monkeypatch):
    monkeypatch.setenv("MINE", 'open"sesame')
    shaped = "sk-ant-" + "x1" * 20
    call = ToolCall("c", "bash", json.dumps({"command": f'echo open"sesame\n{shaped}'}))
    journalled(
        project,
        e.Replied(agent="w", key="t/1", reply=Reply("It is in-the-config.", (call,), opaque="sealed")),
        models={"m": {"api_key_env": "MINE"}},
        programs={"p": {"env": {"A": "in-the-config", "B": "tiny"}}},
    )

    text = json.dumps(lines(project)) + "".join(one.model_dump_json() for one in trajectories(project).values())
    assert [word for word in ("sesame", shaped, "in-the-config", "tiny", "sealed") if word in text] == []
    assert text.count("It is [redacted].") == 2


def test_an_earlier_export_is_replaced_and_nothing_else_is(project, tmp_path):
    out = tmp_path / "out"
    journalled(project, opened("u", "gone"))
    trajectories(project)
    lines(project)
    shutil.copy(out / "trajectory.gone.json", out / "trajectory.copy.json")
    (out / "notes.json").write_text("{}")
    journalled(project)

    export_run(project.root, None, "ATIF", out)

    kept = {"events.jsonl", "notes.json", "trajectory.copy.json"}
    assert {path.name for path in out.iterdir()} == kept | {"trajectory.json", "trajectory.w.json"}
    assert len(lines(project)) == 3


@pytest.mark.parametrize(("form", "name"), [("atif", "trajectory.w.json"), ("events", "events.jsonl")])
def test_a_file_of_the_users_is_never_overwritten(project, tmp_path, form, name):
    journalled(project)
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")

    with pytest.raises(UsageError, match=f"{name} is in the way"):
        export_run(project.root, None, form, out)
    with pytest.raises(UsageError, match="not a folder"):
        export_run(project.root, None, form, out / name)
    assert {path.name: path.read_text() for path in out.iterdir()} == {name: "mine"}


def test_a_misspelt_format_gets_a_suggestion(tmp_path):
    with pytest.raises(UsageError, match=r"Did you mean events\?"):
        export_run(tmp_path, None, "EVENT", tmp_path / "out")
