import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel

from shoal.agents.context.transcript import Transcript
from shoal.agents.modes.base import Calls
from shoal.agents.modes.replies import whole_files
from shoal.agents.tools.base import Call, Result, Tool
from shoal.agents.tools.file_text import FileText
from shoal.agents.tools.files import WRITE
from shoal.agents.tools.finish import FinishArguments, finish
from shoal.core.conversation import Prompt, Reply, Request
from shoal.core.errors import ToolError
from shoal.core.text import encode, excerpt, listed
from shoal.core.verdict import named_after
from shoal.core.work import Change

_PATH = re.compile(r"[\w./-]*\w")
_NEW_FILE = re.compile(r"[\w/-]{2,}\.(py|js|ts|rs|go|c|h|cpp|java|rb|sh|md|txt|toml|json|ya?ml|html|css)")
_MOST_FILES = 8
_FAILURE_BYTES = 1500


class _SubmitArguments(BaseModel):
    paths: list[str]


async def _submit(call: Call, arguments: _SubmitArguments) -> Result:
    """Finish if the tests named after these files pass. On the last attempt, any gain is worth landing."""
    if ignored := [path for path in arguments.paths if path in call.working_copy.ignored]:
        # The model has no shell with which to keep them.
        await call.working_copy.workspace.run(
            f"git add -f -- {shlex.join(ignored)}", call.limits.command_time, _FAILURE_BYTES
        )
        await call.working_copy.save()
    verdict = await call.hub.trunk.judge(call.working_copy.change)
    if verdict and not verdict.green:
        failures = verdict.failures_about(arguments.paths)
        trunk = await call.hub.trunk.judge()
        is_last = call.refusals + 1 >= call.limits.attempts
        gained = trunk is not None and bool(verdict.passing - trunk.passing)
        if failures and not (is_last and gained):
            if not is_last:
                await _start_over(call, arguments.paths)
            return Result(verdict.describe(failures), "refused")
    return await finish(call, FinishArguments(summary=f"Wrote {listed(arguments.paths)}."))


async def _start_over(call: Call, paths: list[str]) -> None:
    """Undo the edits to `paths`: shown its own failed attempt, a small model writes the same mistake again."""
    change, start = call.working_copy.change, call.task.spec.start
    written = [path for path in change.files if any(f"/{path}".endswith(f"/{own}") for own in paths)]
    files = {path: entry for path, entry in change.files.items() if path not in written}
    if not start or start.base == change.base:
        files |= {path: start.files[path] for path in written if start and path in start.files}
        await call.working_copy.replace(Change(change.base, files))


class WholeFiles:
    """The mode for the smallest models: they are shown files and write them again, and Shoal does the rest."""

    keeps_context = False

    def __init__(self, room: int) -> None:
        """Make the mode, with `room` for the bytes of files that a request may show."""
        submit = Tool("submit", "", _SubmitArguments, _submit, ends_task=True)
        self.tools: dict[str, Tool[Any]] = {"write": WRITE, "submit": submit}
        self._room = room

    async def request(self, transcript: Transcript, call: Call) -> Request:
        paths = await call.hub.trunk.paths()
        targets = await self._targets(call, paths)
        files = {path: await _text(call, path) for path in targets}
        room = self._room - sum(len(encode(text)) for text in files.values())
        references, attached, spec = {}, {}, call.task.spec
        named = _named(call.task.spec.brief, paths)
        for path in (path for path, protected in paths.items() if protected):
            if path in named or any(named_after(PurePosixPath(path).name, target) for target in targets):
                text = await _text(call, path)
                if text and (room := room - len(encode(text))) > 0:
                    references[path] = text
        for path in (path for path in spec.attach if path not in files and path not in references):
            text = await _text(call, path)
            if text and (room := room - len(encode(text))) > 0:
                attached[path] = text
        # A model of this size takes a goal for its task, so it is shown one only beside a task from a stronger model.
        is_delegated = spec.parent and spec.sees_goal and not call.task.is_system_task
        goal = (await call.hub.trunk.surroundings(call.change.base)).goal if is_delegated else ""
        state = transcript.task
        messages = [m.text for m in transcript.messages if isinstance(m, Prompt) and m.text.startswith("Message from")]
        text = call.prompt(
            "files",
            brief="\n".join([transcript.briefs[0], *messages]),
            files=files,
            references=references,
            attached=attached,
            goal=excerpt("" if goal in spec.brief else goal, _FAILURE_BYTES),
            failure=excerpt(state.last_result or "".join(transcript.briefs[1:][-1:]), _FAILURE_BYTES),
        )
        return Request("", [Prompt(text)])

    async def calls(self, reply: Reply, call: Call) -> Calls:
        paths = await call.hub.trunk.paths()
        targets = await self._targets(call, paths)
        files = {
            path: content
            for path, content in whole_files(reply.text, targets).items()
            if path in targets or not (targets or paths.get(path))
        }
        writes: Calls = [("write", {"path": path, "content": content}) for path, content in files.items()]
        return [*writes, ("submit", {"paths": targets or list(files)})] if files else []

    async def _targets(self, call: Call, paths: Mapping[str, bool]) -> list[str]:
        """The files that the task names, or else those that failing tests are named after."""
        targets = [path for path in _named(call.task.spec.brief, paths) if not paths.get(path)]
        if not targets and (verdict := await call.hub.trunk.judge()):
            modules = {test.partition("::")[0] for test in verdict.failing}
            editable = (path for path, protected in paths.items() if not protected)
            targets = [path for path in editable if any(named_after(module, path) for module in modules)]
        return targets[:_MOST_FILES]


def _named(text: str, paths: Mapping[str, bool]) -> list[str]:
    """The files that `text` names, by their path or by an ending of it that only one has, and any new ones."""
    named = []
    for word in dict.fromkeys(word.removeprefix("./") for word in _PATH.findall(text)):
        if word in paths:
            named.append(word)
        elif _NEW_FILE.fullmatch(word):
            endings = [path for path in paths if path.endswith(f"/{word}")]
            named += endings if len(endings) == 1 else [] if endings else [word]
    return list(dict.fromkeys(named))


async def _text(call: Call, path: str) -> str:
    with suppress(ToolError):
        return FileText.of(path, await call.working_copy.workspace.read(path)).shown
    return ""
