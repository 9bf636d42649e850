import re
import threading

import pytest

from shoal.journal import events
from tests.support.project import FINISH, bash, steps, together, write
from tests.support.server import call
from tests.support.swarms import after, heard, setting
from tests.support.variants import mainly
from tests.teams.test_flat import by_peer, claim, flat, name_of


def note(text, kind="fact", **more):
    return call("post_note", kind=kind, text=text, **more)


def test_a_note_reaches_those_whom_it_concerns_and_its_detail_is_there_on_request(project):
    ready, posted = threading.Barrier(3), threading.Event()
    wait = lambda answer: lambda turn: [ready.wait(60), answer][1]  # noqa: E731
    read = lambda turn: call("read_note", id=re.search(r"\[(\w+)\] failure", turn.last)[1])  # noqa: E731
    peer = by_peer(
        p1=steps(wait(note("The lexer drops tabs.", "Failure", detail="See line 9.")), setting(posted, FINISH)),
        p2=steps(write("src/lexer.py", ""), wait(call("list_tasks")), after(posted, bash("true")), read),
        p3=steps(
            claim("printing"),
            wait(call("list_tasks")),
            after(posted, bash("true")),
            call("search_notes", query="dropping tab"),
        ),
    )
    run = flat(project.commit({}), peer=lambda turn: read(turn) if "News" in turn.last else peer(turn), agents=3)

    concerned, other = "\n".join(run.results("peer-2")), run.results("peer-3")
    assert concerned.count("News from the board") == 1 and "See line 9." in concerned
    assert "News" not in "".join(other) and "failure, by peer-1: The lexer drops tabs. (read_note has more)" in other[3]


def test_notes_are_the_repository_s_memory_and_a_later_run_finds_them(project):
    first = flat(project.commit({}), peer=steps(note("The build needs \x1b[31m --offline.")), agents=1)
    later = flat(project, peer=steps(call("search_notes", query='offline" OR (', kind="fact")), agents=1)

    assert "by peer-1, in another run: The build needs \\x1b[31m --offline." in later.results("peer-1")[0]
    stored = project.git(
        "--git-dir", str(first.folder.memory / "records.git"), "show", first.events(events.Published)[0].id
    )
    assert "--offline" in stored


def most_read(project, peers):
    """Everyone claims a part of one thing, posts three notes on it, and writes to the first peer."""
    claimed, posted = threading.Barrier(peers), threading.Barrier(peers)

    def peer(turn):
        name = name_of(turn)
        if "Done lately" in turn.first:
            return FINISH
        if turn.step in (1, 2):
            (claimed, posted)[turn.step - 1].wait(120)
        notes = together(note(f"The parser is odd in way {n}, says {name}.") for n in range(3))
        script = (
            claim(f"parser {name}") + write(name, ""),
            notes + call("send_message", to="peer-1", text="Hello."),
            call("list_tasks"),
        )
        return steps(*script)(turn)

    run = flat(project, peer=peer, agents=peers, budget=100)
    assert "News from the board" in heard(run, "peer")
    return max(turn.input_tokens for turn in run.server.turns)


@pytest.mark.parametrize("large", mainly(64, [64, 128]))
@pytest.mark.slow
def test_an_agent_reads_no_more_in_a_large_team_than_in_a_small_one(project, large):
    assert most_read(project.commit({}), large) < most_read(project, 32) * 1.05
