"""Putting SQL to the agents' engine: one JSON string in and one JSON answer out, a line each."""

import json
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from shoal.config.schema.judging import CasesConfig
from shoal.config.schema.resources import Needs
from shoal.core.errors import ToolError
from shoal.core.protocols import CommandResult, Workspace
from shoal.core.text import one_line
from shoal.judge.cases.sqllogic_values import Value
from shoal.judge.copies import require_started

MEGABYTES = 32
_STDERR = 4000
_SILENT = 124
# It keeps the answers and times each one. It knows no result, so an engine gains nothing by meddling with it.
# Bash reads a pipe byte by byte, so grep passes on only one byte of each answer, once tee has saved it.
# The outer subshell holds that pipe open until the engine has ended, so that `wait` cannot hang.
_SCRIPT = """\
exec 3< <(
  (eval {program}) <{questions} |
    (ulimit -f {kilobytes}; exec tee /dev/fd/4 4>&1 >{answers}) |
    LC_ALL=C grep --line-buffered -ao '^.'
  exit "${{PIPESTATUS[0]}}"
)
engine=$!
for ((asked = 0; asked < {count}; asked++)); do
  LC_ALL=C read -r -u 3 -t {seconds:.3f} && continue
  (($? > 128)) && exit {silent}
  wait $engine
  exit
done
exit 0
"""


class ErrorAnswer(msgspec.Struct, frozen=True):
    """An error that the engine reports."""

    error: str


class GarbledAnswer(msgspec.Struct, frozen=True):
    """A line that starts like an answer, and cannot be read."""

    line: str


Answer = list[list[Value]] | ErrorAnswer | GarbledAnswer


@dataclass(frozen=True)
class EngineReplies:
    """All that the engine gave for one script."""

    answers: list[Answer]
    """The answers to the first so many questions."""
    ending: str
    """Why the others have none."""
    stderr: str


async def ask(
    copy: Workspace, config: CasesConfig, questions: Sequence[str], timeout: float, needs: Needs | None = None
) -> EngineReplies:
    """Have one process of the engine answer all of `questions`, in `timeout` seconds in all."""
    given = await copy.keep_text("".join(f"{json.dumps(sql, ensure_ascii=False)}\n" for sql in questions))
    kept = f"{copy.scratch}/shoal-answers-{secrets.token_hex(4)}"
    script = _SCRIPT.format(
        program=shlex.quote(config.program or ""),
        questions=shlex.quote(given),
        answers=shlex.quote(kept),
        count=len(questions),
        seconds=max(config.timeout, 0.001),
        kilobytes=MEGABYTES * 1024,
        silent=_SILENT,
    )
    ended = await copy.run(script, timeout, _STDERR, needs=needs)
    require_started("The engine", ended)
    try:
        printed = await copy.read(kept)
    except ToolError:
        return EngineReplies([], "the engine's answers were removed, or are beyond limits.file_size", ended.output)
    is_cut = len(printed) >= MEGABYTES * 2**20
    *lines, rest = printed.split(b"\n", len(questions))
    if rest and len(lines) < len(questions) and not ended.code and not is_cut:
        lines.append(rest)
    answers, stray = _read(lines)
    ending = stray or (f"printed more than its limit of {MEGABYTES} MB" if is_cut else _ending(ended, config.timeout))
    return EngineReplies(answers, f"the engine {ending}", ended.output)


def _read(lines: Sequence[bytes]) -> tuple[list[Answer], str]:
    """The answers up to any stray line, after which they may belong to other questions, and that fault."""
    answers: list[Answer] = []
    decoder: msgspec.json.Decoder[Answer] = msgspec.json.Decoder(list[list[Value]] | ErrorAnswer)
    for line in lines:
        try:
            answers.append(decoder.decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            shown = one_line(line[:400].decode(errors="replace"), 50)
            if not shown.startswith(("[", "{")):
                return answers, f"printed a line that is no answer: {shown!r}"
            answers.append(GarbledAnswer(shown))
    return answers, ""


def _ending(ended: CommandResult, timeout: float) -> str:
    if ended.killed:
        return ended.killed
    if ended.code == _SILENT:
        return f"gave no answer for {timeout:g} s"
    last_line = one_line(ended.output.strip().rpartition("\n")[2], 80)
    return f"exited with {ended.code}" + (f": {last_line}" if last_line else "")
