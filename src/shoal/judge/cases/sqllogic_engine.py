"""Putting SQL to the agents' engine: one JSON string in and one JSON answer out, a line each."""

import json
import secrets
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from shoal.core.cases_config import CasesConfig
from shoal.core.errors import RunError, ToolError
from shoal.core.protocols import CommandResult, Workspace
from shoal.core.text import one_line
from shoal.judge.cases.sqllogic_values import Value
from shoal.workspace.command import NOT_STARTED

MEGABYTES = 32
_STDERR = 4000
_SILENT = 124
# It times each answer, and needs only bash. It knows no result, so an engine gains nothing by meddling with it.
# The outer subshell keeps the pipe open until the engine has ended, so that `wait` cannot hang.
_RELAY = """\
exec 3< <( (eval {program}) <{questions}; exit $? )
engine=$! room={room} LC_ALL=C
for ((asked = 0; asked < {count} && room > 0; asked++)); do
  IFS= read -r -u 3 -t {seconds:.3f} -n $room answer; status=$?
  ((status > 128)) && exit {silent}
  [[ $status == 0 || $answer ]] && printf '%s\\n' "$answer"
  ((status)) && {{ wait $engine; exit; }}
  ((room -= ${{#answer}} + 1))
done >{answers}
exit 0
"""


class Refusal(msgspec.Struct, frozen=True):
    error: str


Answer = list[list[Value]] | Refusal


@dataclass(frozen=True)
class Conversation:
    answers: list[Answer]
    """To the first so many questions."""
    ending: str
    """Why the others have none."""
    stderr: str


async def ask(copy: Workspace, config: CasesConfig, questions: Sequence[str], timeout: float) -> Conversation:
    """One process answers all of `questions`, in `timeout` seconds in all."""
    given = await copy.keep_text("".join(f"{json.dumps(sql, ensure_ascii=False)}\n" for sql in questions))
    kept = f"{copy.scratch}/shoal-answers-{secrets.token_hex(4)}"
    script = _RELAY.format(
        program=shlex.quote(config.program or ""),
        questions=shlex.quote(given),
        answers=shlex.quote(kept),
        count=len(questions),
        seconds=max(config.timeout, 0.001),
        room=MEGABYTES * 2**20,
        silent=_SILENT,
    )
    ended = await copy.run(script, timeout, _STDERR)
    if ended.killed == NOT_STARTED:  # That says nothing about the engine, so it must not become a verdict.
        raise RunError(f"The engine {NOT_STARTED}: {one_line(ended.output, 300)}", "See `shoal doctor`, then resume.")
    printed = b""
    with suppress(ToolError):
        printed = await copy.read(kept)
    answers: list[Answer] = []
    ending = _ending(ended, config.timeout)
    decoder: msgspec.json.Decoder[Answer] = msgspec.json.Decoder(Answer)
    for line in printed.split(b"\n", len(questions))[:-1]:
        try:
            answers.append(decoder.decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            # Later lines may answer other questions than they seem to.
            ending = f"printed a line that is no answer: {one_line(line[:400].decode(errors='replace'), 50)!r}"
            break
    if len(printed) >= MEGABYTES * 2**20:
        ending = f"printed more than its limit of {MEGABYTES} MB"
    return Conversation(answers, f"the engine {ending}", ended.output)


def _ending(ended: CommandResult, patience: float) -> str:
    if ended.killed:
        return ended.killed
    if ended.code == _SILENT:
        return f"gave no answer for {patience:g} s"
    last_words = one_line(ended.output.strip().rpartition("\n")[2], 80)
    return f"exited with {ended.code}" + (f": {last_words}" if last_words else "")
