"""A user's repository, and runs of Shoal on it against the loopback server."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.folders import shoal_home
from shoal.journal import events
from shoal.journal.folds.progress import Progress
from shoal.journal.reader import JournalReader
from shoal.journal.reports.status import report
from shoal.run.session import Session
from shoal.stored.home import RunFolder, list_runs
from shoal.teams import find_team
from tests.support.forked import Forked
from tests.support.server import KEY, ModelServer, call

APIS = ("anthropic", "chat", "responses")
ROLES = (
    "lead",
    "planner",
    "worker",
    "peer",
    "researcher",
    "explorer",
    "consolidator",
    "implementer",
    "fixer",
    "validator",
    "controller",
    "merger",
    "reconciler",
    "splitter",
    "reviewer",
)
SHOAL = (sys.executable, "-m", "shoal")
FINISH = call("finish", summary="Done.")

STUBS = {
    "add.py": "def add(a, b):\n    raise NotImplementedError\n",
    "neg.py": "def neg(a):\n    raise NotImplementedError\n",
    "one.py": "ONE = 1\n",
    "conftest.py": "",
    "tests/test_add.py": "from add import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "tests/test_neg.py": "from neg import neg\n\ndef test_neg():\n    assert neg(2) == -2\n",
    "tests/test_one.py": "from one import ONE\n\ndef test_one():\n    assert ONE == 1\n",
}
ADD = "def add(a, b):\n    return a + b\n"
NEG = "def neg(a):\n    return -a\n"
# Without the plug-ins of this environment, which take longer to load than these tests to run.
PYTEST = {"command": "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"}


def bash(command, **more):
    return call("bash", command=command, **more)


def write(path, content):
    return call("write", path=path, content=content)


def delegate(task, **more):
    return call("delegate_agent", task=task, **more)


def together(answers):
    first, *rest = answers
    return sum(rest, first)


def steps(*answers):
    """A script that gives these answers in turn, and then finishes. A function among them is given the turn."""

    def script(turn):
        answer = answers[turn.step] if turn.step < len(answers) else FINISH
        return answer(turn) if callable(answer) else answer

    return script


def by_task(scripts):
    """The script whose key the agent's task starts with."""
    return lambda turn: next(script for start, script in scripts.items() if turn.first.startswith(start))(turn)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@dataclass
class Outcome:
    project: "Project"
    folder: RunFolder
    server: ModelServer | None

    def __post_init__(self):
        with JournalReader(self.folder.journal) as reader:
            self.all_events = list(reader.events())
            self.report = report(Progress.read(reader))
        self.status, self.branch, self.reason = (self.report[key] for key in ("status", "branch", "reason"))

    def events(self, kind, agent=None):
        return [event for event in self.all_events if isinstance(event, kind) and agent in (None, event.agent)]

    def results(self, agent):
        return [event.text for event in self.events(events.CallReturned, agent)]

    def handoff(self, agent):
        return self.events(events.TaskClosed, agent)[-1].handoff

    def file(self, path, ref=None):
        return self.project.git("show", f"{ref or self.branch}:{path}", strip=False)

    def files(self, ref=None):
        return set(self.project.git("ls-tree", "-rz", "--name-only", ref or self.branch).split("\0")) - {""}

    def kept(self, name):
        ref = f"refs/shoal/{self.folder.name}/{name}"
        assert ref in self.report["kept"]
        return ref

    def notes(self):
        return "\n".join(event.text for event in self.events(events.Noted))


class Project:
    def __init__(self, root: Path):
        self.root = root
        root.mkdir(parents=True)

    def put(self, files):
        for path, content in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def commit(self, files):
        self.put(files).git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Start")
        return self

    def git(self, *arguments, strip=True):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.root, capture_output=True)
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).strip() if strip else os.fsdecode(done.stdout)

    def settings(self, server, api="chat", model=None, **settings):
        """Each role has its own model, named after it. `api` may be a table by role.

        A run is unchecked unless the test gives `check` or a shoal.toml. With `check={}`, Shoal finds one.
        """
        if not (self.root / "shoal.toml").exists():
            settings.setdefault("check", {"command": ""})
        apis = api if isinstance(api, dict) else dict.fromkeys(ROLES, api)
        return {
            "goal": "Do the job.",
            "team": "solo",
            "roles": {role: role for role in ROLES},
            "models": {role: server.model_table(apis.get(role, "chat"), role, **(model or {})) for role in ROLES},
        } | settings

    @contextmanager
    def serving(self, window=None, strict=True, **scripts):
        with ModelServer(lambda turn: scripts[turn.model](turn), window) as server:
            self.server = server
            yield server
        assert not (strict and (server.rejections or server.prefix_breaks)), server.rejections

    def run(self, window=None, strict=True, folder="", from_ref=None, **settings):
        """One whole run in this process. An argument that is a function is the script of the model of that name."""
        with self.serving(window, strict, **_take_scripts(settings)) as server:
            run = self.conduct(self.session(server, **settings), folder=folder, from_ref=from_ref)
        return Outcome(self, run, server)

    def resume(self, **settings):
        with self.serving(**_take_scripts(settings)) as server:
            run = self.conduct(self.session(server, **settings), resume=True)
        return Outcome(self, run, server)

    def session(self, server, team_object=None, listener=lambda event: None, **settings):
        config = Config.model_validate(self.settings(server, **settings))
        return Session(config, team_object or find_team(config.team), os.environ | {"TEST_KEY": KEY}, listener)

    def conduct(self, session, resume=False, folder="", from_ref=None):
        if resume:
            return asyncio.run(session.resume(self.runs()[-1]))
        return asyncio.run(session.start(shoal_home(os.environ), self.root / folder, from_ref))

    def runs(self):
        return list_runs(shoal_home(os.environ), self.root)

    def forget_runs(self):
        shutil.rmtree(shoal_home(os.environ))

    def outcome(self, server=None):
        return Outcome(self, self.runs()[-1], server)

    def config_file(self, server, **settings):
        path = self.root.parent / "config.toml"
        path.write_text(
            "".join(f"{key} = {_toml(value)}\n" for key, value in self.settings(server, **settings).items())
        )
        return str(path)

    @contextmanager
    def shoal(self, *arguments, command=None, **options):
        """The real command, in a process of its own. It is forked, unless `command` or an option of Popen is given."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = os.environ | {"TEST_KEY": KEY}
        if command or options:
            process = subprocess.Popen([*(command or SHOAL), *arguments], cwd=self.root, env=env, **pipes, **options)
        else:
            process = Forked(arguments, self.root, env)
        with process:
            try:
                yield process
            finally:
                process.kill()

    def command(self, *arguments, **options):
        with self.shoal(*arguments, **options) as process:
            out, err = process.communicate(timeout=150)
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def _take_scripts(settings):
    names = [name for name, value in settings.items() if name in ROLES or (callable(value) and name != "listener")]
    return {name: settings.pop(name) for name in names}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)
