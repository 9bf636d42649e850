import asyncio
from collections.abc import Collection, Mapping, Sequence

from shoal.config.schema.judging import CasesConfig
from shoal.config.schema.resources import Needs
from shoal.core.protocols import Workspace
from shoal.core.text import one_line
from shoal.judge.cases.sqllogic_engine import Answer, EngineReplies, ErrorAnswer, GarbledAnswer, ask
from shoal.judge.cases.sqllogic_script import Query, ScriptRecord, Statement, read_script
from shoal.judge.cases.sqllogic_values import difference
from shoal.judge.runners.junit import CheckResults

SUFFIXES = (".test", ".slt")
_REASON = 300


class SqlLogicCases:
    """Scripts in the sqllogictest format. Each query is a test, and a script's statements together are one more."""

    def __init__(self, config: CasesConfig, files: Mapping[str, bytes], timeout: float) -> None:
        """`timeout` is for one whole script."""
        self._config, self._timeout = config, timeout
        self._scripts = {
            path: read_script(path, files[path]) for path in sorted(files) if path.lower().endswith(SUFFIXES)
        }
        self.names = list(dict.fromkeys(_name(path, each) for path in self._scripts for each in self._scripts[path]))

    async def run(self, copy: Workspace, wanted: Collection[str], needs: Needs | None) -> tuple[CheckResults, str]:
        results, log = CheckResults(), []
        for path, script in self._scripts.items():
            if not (records := _needed(path, script, wanted)):
                continue
            replies = await ask(copy, self._config, [record.sql for record in records], self._timeout, needs)
            for name, reason in (await asyncio.to_thread(_judge, path, records, replies)).items():
                if name in wanted and reason:
                    results.failing[name] = reason
                    log.append(f"FAILED {name}: {reason}")
                elif name in wanted:
                    results.passing.add(name)
            if replies.stderr.strip():
                log.append(f"On {path}, the engine's stderr was:\n{replies.stderr.rstrip()}")
        return results, "\n".join(log)


def _name(path: str, record: ScriptRecord) -> str:
    # One test for each statement would reward an engine that does nothing and says that all went well.
    return f"{path}::{record.line if isinstance(record, Query) else 'statements'}"


def _needed(path: str, script: Sequence[ScriptRecord], wanted: Collection[str]) -> list[ScriptRecord]:
    """The wanted records, and every statement before the last of them."""
    lines = {record.line for record in script if _name(path, record) in wanted}
    last = max(lines, default=0)
    return [each for each in script if each.line in lines or (isinstance(each, Statement) and each.line < last)]


def _judge(path: str, records: Sequence[ScriptRecord], replies: EngineReplies) -> dict[str, str]:
    """For each test, why it fails. Empty if it passes."""
    reasons: dict[str, str] = {}
    suspect = ""
    for index, record in enumerate(records):
        if index < len(replies.answers):
            fault = _fault(record, replies.answers[index])
        else:
            fault = f"{replies.ending} (at line {records[len(replies.answers)].line})"
        name = _name(path, record)
        if isinstance(record, Statement) and fault and not suspect:
            reasons[name] = one_line(f"{fault}; line {record.line}: {record.sql}", _REASON)
            suspect = f", after the statement at line {record.line} went wrong"
        elif isinstance(record, Statement):
            reasons.setdefault(name, "")
        else:
            note = suspect if index < len(replies.answers) else ""
            reasons[name] = fault and one_line(f"{fault}{note}; SQL: {record.sql}", _REASON)
    return reasons


def _fault(record: ScriptRecord, answer: Answer) -> str:
    if isinstance(answer, GarbledAnswer):
        return f"the answer is not JSON rows of numbers, strings and null: {answer.line}"
    if isinstance(record, Statement) and record.must_fail:
        return "" if isinstance(answer, ErrorAnswer) else "a statement that must fail succeeded"
    if isinstance(answer, ErrorAnswer):
        return f"the engine reports an error: {one_line(answer.error, 100)}"
    return difference(record, answer) if isinstance(record, Query) else ""
