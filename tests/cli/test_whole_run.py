"""The commands together, as programs, over the real engine and a scripted model server."""

import json
import os
import subprocess
import threading

import pytest

from tests.support.forked import Forked
from tests.support.project import SHOAL
from tests.support.server import KEY, ModelServer, call, hang


def shoal(*arguments):
    with Forked(arguments, os.getcwd(), os.environ) as process:
        out, err = process.communicate()
    assert process.returncode == 0, err
    return out


@pytest.mark.slow
def test_a_run_is_stopped_told_something_resumed_and_deleted(repo, monkeypatch):
    held = threading.Event()

    def script(turn):
        if turn.step == 0:
            return call("write", path="answer.txt", content="42\n")
        if not held.is_set():
            held.set()
            return hang()
        return call("finish", summary="Wrote the answer.")

    monkeypatch.setenv("TEST_KEY", KEY)
    with ModelServer(script) as server:
        table = {key: value for key, value in server.model_table("chat", "m").items() if key != "price"}
        settings = [f"--set=models.m.{key}={value}" for key, value in table.items()]
        settings += ["--set=models.m.price={input=1, output=4}", "--set=sandbox=none", "--model=m", "--team=solo"]
        command = [*SHOAL, "run", "Write the answer", "--check=grep -q 42 answer.txt", *settings]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            while not held.wait(0.1):
                assert process.poll() is None, process.stdout.read()
            live = json.loads(shoal("status", "--json"))
            shoal("stop")
            assert f"shoal resume {live['run']}" in process.communicate()[0]
        assert (live["status"], process.returncode) == ("running", 3)
        assert "delivered on resume" in shoal("say", "Mind the newline.")
        assert "it can be resumed" in shoal("clean", "--delete")
        result = json.loads(shoal("resume", "--json"))

    assert (result["status"], result["landed"], result["agents"], result["budget_usd"]) == ("passed", 1, 1, 10)
    assert result["cost_usd"] >= server.dollars() > 0
    assert "Mind the newline." in shoal("log", *result["agent_states"])
    assert f"Deleted {result['run']}" in shoal("clean", "--delete")
    assert subprocess.check_output(["git", "show", f"{result['branch']}:answer.txt"]) == b"42\n"
