"""What `teams.relay.command` prints becomes the right list, or a message with the cause."""

import asyncio
import subprocess

import pytest

from shoal import CommandResult, UsageError
from shoal.teams.relay.items import Options, make_queue
from tests.teams.test_relay import item, relay, turns, writing


class Shell:
    """As much of a crew as the queue needs, over a real shell."""

    opening = None

    def __init__(self, folder, feedback=""):
        self.folder, self.feedback, self.notes = folder, feedback, []

    async def run(self, key, script, limit):
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return CommandResult(done.returncode, done.stdout.decode(errors="replace"))

    async def editable_files(self):
        return ["a.c"]

    async def note(self, key, text):
        self.notes.append(text)

    def queue(self, command):
        return asyncio.run(make_queue(self, Options(command=command)))


@pytest.mark.parametrize(
    "data",
    [
        *("\ufeffcafé\nb c\n", "café\r\nb c\r\n", "café\rb c", "\n \n café\t\n\xa0\n,,,\nb c\n\n\x1a"),
        *("café\n\ufeffb c\ncafé\n", "\x1b[1;31mcafé\x1b[0m\nb c"),
    ],
)
def test_a_list_is_read_however_it_was_saved(tmp_path, data):
    (tmp_path / "tasks.txt").write_bytes(data.encode())
    assert Shell(tmp_path).queue("cat tasks.txt # the list") == [["café", ""], ["b c", ""]]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cat tasks.txt", "exit code 1: cat: tasks.txt: No such file"),
        ("cat tasks.txt 2>&1", "No such file"),
        ("cat tasks.txt | sort", "No such file"),
        ("echo one | cat - tasks.txt | sort", "No such file"),
        ("echo one; echo 'token expired' >&2; exit 1", "token expired"),
        ("python -c 'print(1); 1/0' 2>&1", "ZeroDivisionError"),
        ("echo 'api.example.com:443 refused' >&2", "443 refused"),
        ("echo one; kill -9 $BASHPID", "exit code 137"),
        ("echo 'open", "unexpected EOF"),
        ("echo one | iconv -t utf-16", "UTF-8"),
        (r"printf 'caf\xe9\n'", "UTF-8"),
        ("printf ' \\r\\n'", "printed nothing"),
    ],
)
def test_a_failure_is_no_task(tmp_path, command, cause):
    with pytest.raises(UsageError, match=cause):
        Shell(tmp_path).queue(command)


def test_of_stderr_only_diagnostics_on_the_repositorys_files_are_items(tmp_path):
    error = "a.c:1:10: fatal error: x.h: No such file or directory"
    assert Shell(tmp_path).queue(f"printf '%s\\n' Compiling '{error}' >&2; exit 1") == [["a.c", error]]
    shell = Shell(tmp_path)
    assert shell.queue("echo old flag >/dev/stderr; echo one") == [["one", ""]] and "old flag" in shell.notes[0]


def test_in_a_later_round_a_failure_is_told_and_the_feedback_serves(tmp_path):
    shell = Shell(tmp_path, "It is red.")
    assert shell.queue("cat tasks.txt") == [["What the judge found", "It is red."]] and "No such" in shell.notes[0]


def test_in_a_run_a_missing_list_costs_nothing_and_one_from_windows_works(project):
    options = {"command": "cat tasks.txt"}
    with project.commit({"x": ""}).serving() as server, pytest.raises(UsageError, match="No such file"):
        project.conduct(project.session(server, team="relay", teams={"relay": options}))
    assert not server.turns
    outcome = relay(project.commit({"tasks.txt": "\ufeffa.txt\r\n\r\n"}), options, implementer=writing("new\n"))
    assert [item(turn) for turn in turns(outcome, "implementer")] == ["a.txt"]
