"""What saves an agent a step, and what the terminal shows of its calls and its report."""

import re

import pytest

from shoal.agents.tools.file_text import FileText
from shoal.cli.views.log import log_lines
from shoal.core.errors import ToolError
from shoal.journal import events
from shoal.run.landing.sides import marked_lines
from tests.support.project import bash, by_task, delegate, steps, write
from tests.support.server import call
from tests.support.variants import slow

MARKED = "<<<<<<< trunk\na\n=======\nb\n>>>>>>> incoming\n"


def test_a_merger_can_resolve_a_conflict_from_its_first_message(project):
    def resolve(turn):
        shown = re.findall(r"^(\d+):(.*)", turn.first, re.MULTILINE)
        markers = [number for number, line in shown if re.match("[<=>]{7}", line)]
        return bash("sed -i '" + ";".join(f"{number}d" for number in markers) + "' list")

    start = "item\n" * 50
    worker = by_task({name: steps(write("list", f"{start}{name}\n")) for name in ("red", "blue")})
    run = project.commit({"list": start}).run(
        team="lead",
        teams={"lead": {"wait": "blocking"}},
        agents=2,
        lead=steps(delegate("red") + delegate("blue")),
        worker=worker,
        merger=steps(resolve),
    )

    assert run.file("list") in (f"{start}red\nblue\n", f"{start}blue\nred\n")
    assert run.results("merger-1")[0] == "[no output]"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_conflicts_that_are_close_share_their_context(end):
    text = MARKED + "x\n" + MARKED + "y\f\n" * 10 + MARKED
    _, first, second = marked_lines("f", text.replace("\n", end).encode()).split("== f\n")

    assert re.findall(r"^\d+", first, re.MULTILINE) == [str(number) for number in range(1, 15)]
    assert second.startswith("19:y") and second.endswith("26:>>>>>>> incoming\n")


@pytest.mark.parametrize("data", [b"", b"\0\xff", b"Title\n=======\n", b"<<<<<<< trunk\nnever closed\n"])
def test_a_file_without_conflict_markers_is_not_shown(data):
    assert marked_lines("f", data) == ""


@pytest.mark.parametrize(
    ("data", "where"),
    [(b"x\na\nx\n", "lines 1, 3"), (b"a\r\nx\r\nx", "lines 2, 3"), (b"a\rx x\r", "line 2"), (b"x\n" * 9999, "more")],
    ids=["lf", "crlf", "cr", "many"],
)
def test_an_ambiguous_edit_is_told_where_its_text_stands(data, where):
    with pytest.raises(ToolError, match=rf"^.{{,150}}{where}\. Add surrounding"):
        FileText.of("f", data).edited("x", "y", everywhere=False)


def test_a_call_is_not_shown_with_an_argument_that_was_not_given(project):
    run = project.commit({}).run(check={"command": "true"}, worker=steps(write("a", "") + call("check")))

    assert [line.split(None, 1)[1] for line in log_lines(run.events(events.CallStarted))][:2] == [
        "worker-1 write: a",
        "worker-1 check",
    ]


@pytest.mark.parametrize(("concerns", "is_shown"), [("A run that raises is not counted.", True), slow("None.", False)])
def test_the_summary_has_the_concerns_of_the_last_report(project, concerns, is_shown):
    worker = steps(write("a", "") + call("finish", summary="Made.", concerns=concerns))
    with (
        project.commit({}).serving(worker=worker) as server,
        project.shoal("run", "--config", project.config_file(server)) as process,
    ):
        out = process.communicate(timeout=100)[0]

    assert "  Made.\n" in out and (f"  Concerns: {concerns}\n" in out) == is_shown
