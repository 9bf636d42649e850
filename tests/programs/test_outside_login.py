"""Stand-in programs under a made-up login, and what doctor and init say of programs."""

import os
import shutil
import time
from itertools import takewhile
from pathlib import Path

import pytest

from shoal.cli.views.log import log_lines
from shoal.cli.views.summary import summary
from shoal.core.work import TaskSpec
from shoal.journal import events as e
from shoal.journal.folds.progress import Progress
from shoal.programs.drivers.program import KNOWN
from shoal.programs.logins import LoginCopies
from tests.programs.stand_ins import cast, claude, said

FILE = ".claude/.credentials.json"
KEPT = {"command": "! env | grep -q OAUTH && test ! -f bad -a ! -e ~/.claude"}


@pytest.fixture(autouse=True)
def login(scrubbed_environment, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "lent-variable")
    (path := Path.home() / FILE).parent.mkdir()
    path.write_text("lent-file")
    return path


def solo(project, code, **settings):
    return project.commit({"a": "1"}).run(**cast(worker=claude(code, login=True)), network=True, **settings)


def told(run, until=()):
    progress = Progress()
    for event in takewhile(lambda event: not isinstance(event, until), run.all_events):
        progress.apply(event)
    return "\n".join(summary(progress))


def test_nothing_is_lent_unless_asked(project):
    code = f'say(str([os.path.exists(home + "/{FILE}"), "CLAUDE_CODE_OAUTH_TOKEN" in os.environ]))'
    run = project.commit({"a": "1"}).run(**cast(worker=claude(code)), limits={"rounds": 1})
    assert said(run, "worker-1") == ["[False, False]"]


def test_a_refreshed_token_is_kept_and_totals_are_charged_once(project, login):
    code = f"""
        begin("c"); path = home + "/{FILE}"
        lent = open(path).read(), os.environ["CLAUDE_CODE_OAUTH_TOKEN"]
        say(str([*(text[-4:] for text in lent), "ANTHROPIC_API_KEY" in os.environ]))
        put(path, "very-fresh"); use("mv bad good" if resumed else "touch bad")
        tokens(100, 10); end(0.75 if resumed else 0.25)
    """
    run = solo(project, code, check=KEPT, model={"price": None})

    assert said(run, "worker-1") == ["['file', 'able', False]", "['resh', 'able', False]"]
    assert (run.status, run.report["cost_usd"], login.read_text()) == ("passed", 0.75, "lent-file")
    assert "caps are soft" in told(run) and "200 in" in told(run) and "unknown" not in told(run)
    assert "lent-" not in repr(run.all_events)


def test_death_before_the_usage_event_is_unknown_and_not_zero(project):
    run = solo(project, 'begin(); use("touch made"); os.kill(os.getpid(), 9)', model={"price": None})
    assert "made" in run.files() and run.report["cost_usd"] is None and "cost unknown" in told(run)
    assert "Tokens   unknown" in told(run) and "+ unknown: not yet reported by worker-1" in told(run, e.ProgramAnswered)


def test_a_stop_leaves_the_cost_unknown_and_no_copy(project):
    players = cast(worker=claude('say("Busy."); time.sleep(99)', login=True))
    with project.commit({"a": "1"}).serving() as server:
        stop = {"listener": lambda event: isinstance(event, e.ProgramSaid) and session.stop()}
        project.conduct(session := project.session(server, **players, **stop, network=True, model={"price": None}))

    assert ((run := project.outcome()).status, run.report["cost_usd"]) == ("stopped", None)
    assert not list(run.folder.scratch.rglob(".credentials.json"))


def test_the_soft_cap_stops_it_and_the_copy_is_removed(project):
    run = solo(project, "begin()\nwhile True: tokens(400, 0); use('true')", limits={"tokens": 1000})

    assert run.status == "budget" and sum(event.tokens for event in run.events(e.Settled)) == 1200
    assert (run.folder.scratch / "worker-1/.home/.claude").is_dir()
    assert not list(run.folder.scratch.rglob(".credentials.json"))


def test_work_that_ends_with_the_report_that_spends_the_cap_is_handed_in(project):
    run = solo(project, 'put("made", ""); say("Done."); tokens(2000, 0); end()', limits={"tokens": 1000})
    assert run.status == "finished" and run.events(e.Landed) and run.events(e.Settled)[0].tokens == 2000


def test_a_spent_subscription_pauses_the_run_which_then_goes_on(project):
    code = """
        begin("c")
        if resumed: use("touch made"); end()
        else:
            say("Starting.")
            line(type="rate_limit_event", rate_limit_info={"status": "rejected", "resetsAt": time.time() + 0.3})
            end(error="You have hit your limit"); sys.exit(1)
    """
    run = solo(project, code)

    assert "made" in run.files() and not run.handoff("worker-1").concerns
    assert "hit your limit" in run.events(e.Paused)[0].reason and "the pause is over" in "".join(
        log_lines(run.all_events)
    )


def test_copies_are_private_follow_a_new_login_and_are_recalled_after_a_kill(tmp_path, login):
    scratch, elsewhere = tmp_path / "scratch", tmp_path / "elsewhere"
    elsewhere.mkdir()
    (scratch / "w").mkdir(parents=True)
    (scratch / "w/.claude").symlink_to(elsewhere)
    LoginCopies(scratch, os.environ).copy([FILE, "absent"], "w")
    assert not list(elsewhere.iterdir()) and (copy := scratch / "w" / FILE).stat().st_mode & 0o777 == 0o600

    login.write_text("newer")
    os.utime(login, (time.time() + 5,) * 2)
    LoginCopies(scratch, os.environ).copy([FILE], "w")
    assert copy.read_text() == "newer"
    LoginCopies(scratch, os.environ).remove_all()
    assert not copy.exists()


@pytest.mark.parametrize("verb", ["doctor", "init"])
def test_doctor_and_init_say_what_is_installed(project, tmp_path, monkeypatch, verb):
    (folder := tmp_path / "bin").mkdir()
    for name in ("git", "bash", "bwrap"):
        (folder / name).symlink_to(shutil.which(name))
    scripts = {
        "claude": f'[ -z "$CLAUDE_CODE_OAUTH_TOKEN" -a ! -e ~/{FILE} ] && echo {KNOWN["claude"].tested[0]} Claude',
        "codex": "echo codex-cli 0.0.1",
        "gemini": "exit 1",
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    shown = project.commit({"a": "1"}).command(verb).stdout

    assert f"claude {KNOWN['claude'].tested[0]}, a tested version" in shown and "codex 0.0.1 is untested" in shown
    assert "gemini-cli is installed, but did not give its version" in shown and "not installed: opencode" in shown


def test_a_call_that_is_announced_again_after_a_wait_is_told_once():
    call = e.CallStarted(agent="w", key="t/1.0", name="bash", detail="make")
    events = [e.TaskOpened(agent="w", key="t", spec=TaskSpec("worker", "Go", "w"), depth=1), call]
    events += [
        e.Waiting(agent="w", on="machine"),
        call,
        e.CallStarted(agent="w", key="t/2.0", name="bash", detail="make"),
    ]
    assert sum("bash: make" in line for line in log_lines(events)) == 2


def test_doctor_says_when_there_is_no_login_to_lend(project, login, monkeypatch):
    def shown():
        return project.command("doctor", "--config", config).stdout

    monkeypatch.delenv("CLAUDE_CODE_OAUTH_TOKEN")
    with project.commit({"a": "1"}).serving() as server:
        config = project.config_file(server, **cast(worker=claude("", login=True)), network=True)
    assert "caps are soft\n" in shown()
    login.unlink()
    assert f"None was found in ~/{FILE}" in shown()
