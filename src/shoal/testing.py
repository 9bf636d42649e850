"""Testing a team with a scripted model. The engine, the sandbox, the ledger and the journal are the real ones."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shoal.agents.context.briefing import split_background
from shoal.api.launch import Launcher, SessionLaunch
from shoal.api.operations import Settings, TeamChoice, as_flags, run_to_end, wait_for
from shoal.api.results import Run, StrPath
from shoal.config.loading.settings import with_defaults
from shoal.config.loading.validation import validate
from shoal.config.schema.run import Config
from shoal.core.conversation import Model, Prompt, Reply, Request, ToolCall, Usage
from shoal.core.errors import RunError, UsageError
from shoal.git.command import git
from shoal.mechanisms.registry import system_roles
from shoal.models.catalog import ModelSpec
from shoal.models.local.shared_models import SharedModels

__all__ = ["Rehearsal", "Reply", "Turn", "call", "say"]

_MODEL = {"base_url": "http://scripted.invalid/v1", "price": {"input": 1.0, "output": 4.0}}
"""The settings of each scripted model. Nothing connects to this address."""
_BYTES_A_TOKEN = 4


@dataclass(frozen=True)
class Turn:
    """One request to the model."""

    role: str
    task: str
    """The first message of the conversation, which holds the brief, less its background."""
    step: int
    """How many replies the conversation has had."""
    last: str
    """What has come since the latest reply: tool results and messages."""
    system: str
    tools: tuple[str, ...]
    background: str = ""
    """What stands before the brief: the user's goal, a map of the repository and the check's result."""


Script = Callable[[Turn], Reply | Sequence[Reply]]


def say(text: str) -> Reply:
    return Reply(text)


def call(tool: str, /, **arguments: object) -> Reply:
    """A reply that calls one tool. A list of these is one reply with several calls."""
    return Reply(calls=(ToolCall("", tool, json.dumps(arguments)),))


class Rehearsal:
    """A new repository in `folder` that holds `files`. Its runs stay in `folder`, and read no config of the user's."""

    def __init__(self, folder: StrPath, files: Mapping[str, str] | None = None) -> None:
        self.repo, self._home = Path(folder).absolute() / "repo", Path(folder).absolute() / "state"
        self.turns: list[Turn] = []
        if self.repo.exists() or self._home.exists():
            raise UsageError(f"{folder} already holds repo or state.", "Give each rehearsal a new folder.")
        self.repo.mkdir(parents=True)
        self._home.mkdir()
        (self._home / "config.toml").touch()
        for path, text in (files or {}).items():
            (self.repo / path).parent.mkdir(parents=True, exist_ok=True)
            (self.repo / path).write_text(text, "utf-8")
        env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        person = ("-c", "user.name=shoal", "-c", "user.email=shoal@shoal.invalid")
        git(self.repo, "init", "--quiet", "--template=", "--initial-branch=main", env=env)
        git(self.repo, "add", "--all", env=env)
        git(self.repo, *person, "commit", "--quiet", "--allow-empty", "--message=Start", env=env)

    def start(self, goal: str, *, team: TeamChoice, model: Script, settings: Settings = None) -> Run:
        launcher = self._launcher()
        return self._run(launcher.start(self.repo, as_flags(launcher, goal, team, settings)), model)

    def resume(self, run: Run, *, model: Script, team: TeamChoice = None, settings: Settings = None) -> Run:
        launcher = self._launcher()
        return self._run(launcher.resume(run._folder, as_flags(launcher, team=team, settings=settings)), model)

    def read(self, run: Run, path: str) -> str:
        """A text file of the delivered commit."""
        if not run.commit:
            raise UsageError(f"Run {run.run} delivered nothing. {run.reason}")
        # In this form the line break that `git` strips is git's own, and not the file's.
        header, _, text = git(self.repo, "cat-file", "--batch", stdin=f"{run.commit}:{path}".encode()).partition("\n")
        if header.split()[1] != "blob":
            raise FileNotFoundError(f"Run {run.run} delivered no file {path}.")
        return text

    def _launcher(self) -> Launcher:
        return Launcher({**os.environ, "SHOAL_HOME": str(self._home)})

    def _run(self, launch: SessionLaunch, script: Script) -> Run:
        models = _ScriptedModels(script, self.turns)
        launch.config = _scripted(launch)
        run = wait_for(run_to_end(launch, shared_models=models))
        if models.failure:  # A script's own error, such as a failed assertion, ends the run and reaches the test.
            raise models.failure
        return run


def _scripted(launch: SessionLaunch) -> Config:
    """The config of `launch`, in which each role has a scripted model of its own name, whatever model was named."""
    config, team = launch.config, launch.team
    whole = with_defaults(config, team.settings)
    options = team.settle(validate(team.options, whole.teams.get(team.name, {}), f"teams.{team.name}"), whole.agents)
    names = ["default", *(role.name for role in (*team.roles(options), *system_roles(whole)))]
    models = {name: {"id": f"openai:scripted-{name}", **_MODEL} for name in names}
    given = config.model_dump(exclude_unset=True)
    return validate(Config, given | {"roles": {name: name for name in names}, "models": models}, "")


class _ScriptedModels(SharedModels):
    def __init__(self, script: Script, turns: list[Turn]) -> None:
        super().__init__()
        self._script, self._turns = script, turns
        self.failure: BaseException | None = None

    def serves(self, spec: ModelSpec) -> bool:
        return True

    async def model_for(self, spec: ModelSpec) -> Model:
        return _ScriptedModel(spec.name.removeprefix("scripted-"), self._answer)

    def _answer(self, turn: Turn) -> Sequence[Reply]:
        self._turns.append(turn)
        try:
            answer = self._script(turn)
            parts = answer if isinstance(answer, list | tuple) else [answer]
            if not (replies := [part for part in parts if isinstance(part, Reply)]) or len(replies) < len(parts):
                raise TypeError(f"The script gave {answer!r} for {turn.role}'s step {turn.step}: use say or call.")
        except BaseException as error:  # That of pytest.fail is no Exception.
            self.failure = self.failure or error
            raise RunError(f"The script failed: {error!r}.") from error
        return replies


@dataclass(frozen=True)
class _ScriptedModel:
    role: str
    answer: Callable[[Turn], Sequence[Reply]]

    async def complete(self, request: Request) -> Reply:
        messages = request.messages
        replied = [place for place, message in enumerate(messages) if isinstance(message, Reply)]
        background, task = split_background(next((each.text for each in messages if isinstance(each, Prompt)), ""))
        latest = [message.text for message in messages[replied[-1] + 1 if replied else 1 :]]
        turn = Turn(
            role=self.role,
            task=task,
            background=background,
            step=len(replied),
            last="\n\n".join(latest if replied else [task, *latest]),
            system=request.system,
            tools=tuple(tool.name for tool in request.tools),
        )
        parts = self.answer(turn)
        text, made = "\n".join(part.text for part in parts if part.text), [c for part in parts for c in part.calls]
        calls = tuple(ToolCall(f"call-{turn.step}-{n}", each.name, each.arguments) for n, each in enumerate(made))
        read = len(request.system) + sum(len(message.text) for message in messages)
        written = len(text) + sum(len(each.arguments) for each in calls)
        return Reply(text, calls, Usage(read // _BYTES_A_TOKEN, written // _BYTES_A_TOKEN + 1))

    async def close(self) -> None:
        pass
