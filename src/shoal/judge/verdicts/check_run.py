"""One run of the user's check or score command, on a fresh copy."""

import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from shoal.cluster.node_loss import despite_losses
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.core.protocols import CommandResult, Workspace, Workspaces
from shoal.core.text import excerpt, one_line
from shoal.core.verdict import Sample, Verdict
from shoal.core.work import Change
from shoal.judge.cases.suite import Suite
from shoal.judge.copies import fresh_copy, require_started
from shoal.judge.outputs.collector import Outputs
from shoal.judge.runners.junit import Results, combined
from shoal.judge.runners.shims import StandIns
from shoal.judge.verdicts.artifact import Artifact
from shoal.judge.verdicts.scores import read_score

_OUTPUT = 16_000
_LOG = 2_000_000
_COMMIT = "{ git add -A && git commit -qm candidate; } >/dev/null 2>&1\n"
_FIND_CODE = 'export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$PWD:$PWD/src"\n'


@dataclass(frozen=True)
class CheckRun:
    code: int
    output: str
    problem: str = ""
    """Why the command's own result is missing or unusable."""
    results: Results | None = None
    """Those of the command and of the cases together."""
    score: float | None = None
    ends_in_two_scores: bool = False
    reported: Results | None = None
    """The command's own results."""
    cases: Results | None = None
    log: str = ""
    took_sample: bool = False
    met_toolchain: bool = False
    """Whether the command ran the tests of cargo, go or node."""

    def with_cases(self, cases: Results | None) -> "CheckRun":
        return replace(self, cases=cases, results=combined([each for each in (self.reported, cases) if each]))


def promises_report(command: str) -> bool:
    return "{junit}" in command or re.search(r"(?<![\w.-])py\.?test(?![\w./-])", command) is not None


def ran_a_reporter(verdict: Verdict) -> bool:
    """Pytest writes no report when a conftest cannot be loaded, but it will once that is mended."""
    return (verdict.has_report and not verdict.only_cases) or "while loading conftest" in verdict.output


class CheckRunner:
    def __init__(
        self,
        config: Config,
        workspaces: Workspaces,
        cases: Suite | None = None,
        artifact: Artifact | None = None,
        outputs: Outputs | None = None,
    ) -> None:
        self._artifact = artifact
        self._cases = cases
        self._check = config.check
        self._needs = config.resources
        self._outputs = outputs
        self._workspaces = workspaces
        self.plain: bool = False
        """Whether the check runs just as it was given: only `{junit}` is filled in and read, and nothing is sampled."""

    def run_plainly(self, plain: bool) -> None:
        self.plain = plain

    async def check(
        self, change: Change, find_code: bool = False, sample: Sample | None = None, known: Collection[str] = ()
    ) -> CheckRun:
        """`find_code` lets Python import from the working folder and its `src`. `known` tests are sampled by name."""
        trial = CheckRun(0, "")
        if self._check.command:
            trial = await self.command(change, find_code, sample, known, keep=not sample)
        if not self._cases:
            return trial
        cases = self._cases
        return await despite_losses(lambda: self._add_cases(trial, cases, change, sample))

    async def _add_cases(self, trial: CheckRun, cases: Suite, change: Change, sample: Sample | None) -> CheckRun:
        async with fresh_copy(self._workspaces, change) as copy:
            if failed := _failed_setup(copy):
                return failed
            found, log = await cases.run(copy, sample)
        log = excerpt(f"{trial.log}\n{log}".strip(), _LOG)
        # The command's output comes last, where a failure to start it is looked for.
        output = trial.output if trial.code else excerpt(log, _OUTPUT)
        return replace(trial.with_cases(found), output=output, log=log, took_sample=sample is not None)

    async def command(
        self,
        change: Change,
        find_code: bool = False,
        sample: Sample | None = None,
        known: Collection[str] = (),
        keep: bool = False,
    ) -> CheckRun:
        """The check without the cases. With `keep`, its outputs are those of the tree."""
        sample = None if self.plain else sample
        trial = await despite_losses(lambda: self._command(change, find_code, sample, known, keep))
        found = trial.results
        if trial.took_sample and found and not (found.passing or found.failing):
            return await self.command(change, find_code)  # The tests that were drawn are gone, or skipped.
        if sample and not found and "shoal_sample" in trial.log:
            return await self.command(change, find_code)  # A script has set its own PYTHONPATH.
        return trial

    async def _command(
        self, change: Change, find_code: bool, sample: Sample | None, known: Collection[str], keep: bool
    ) -> CheckRun:
        given = self._check.command or ""
        async with fresh_copy(self._workspaces, change) as copy:
            if failed := _failed_setup(copy):
                return failed
            stand_ins = StandIns(copy, given)
            if not self.plain:
                await stand_ins.instrument()
            env: dict[str, str] = {}
            if sample:
                env = {"SHOAL_SAMPLE": str(sample.share), "SHOAL_SAMPLE_SEED": sample.seed}
                await stand_ins.narrow(sample, known)
            script = _COMMIT + (_FIND_CODE if find_code else "") + stand_ins.script
            ended = await copy.run(script, self._check.timeout, _LOG, env, self._needs.get("check"))
            recorded = await stand_ins.recorded()
            if keep and self._outputs:
                await self._outputs.keep_checked(copy, change)
        return CheckRun(
            ended.code,
            excerpt(ended.output, _OUTPUT),
            _killed("check", ended),
            recorded.results,
            reported=recorded.results,
            log=ended.output,
            took_sample=recorded.took_sample or bool(sample and "SHOAL_SAMPLE" in given),
            met_toolchain=recorded.met_toolchain,
        )

    async def score(self, change: Change, repeat: int) -> CheckRun:
        """With an artifact, the scorer's copy holds the base of `change` and that artifact, and nothing else."""
        return await despite_losses(lambda: self._score(change, repeat))

    async def _score(self, change: Change, repeat: int) -> CheckRun:
        made = await self._make(self._artifact, change, repeat) if self._artifact else {}
        if isinstance(made, CheckRun):
            return made
        async with fresh_copy(self._workspaces, Change(change.base, {}) if self._artifact else change) as copy:
            if failed := _failed_setup(copy):
                return failed
            try:
                for path, data in made.items():
                    await copy.write(path, data)
            except ToolError as error:
                return _unusable(error, "")
            # The score is the last line of stdout, so stderr is held back and shown before it.
            held = shlex.quote(f"{copy.scratch}/shoal-score.txt")
            script = f"(\n{self._check.score}\n) >{held}; code=$?; echo; cat {held}; exit $code"
            script = script if self._artifact else _COMMIT + script
            ended = await copy.run(
                script, self._check.timeout, _OUTPUT, {"SHOAL_SEED": str(repeat)}, self._needs.get("score")
            )
            printed = b""
            with suppress(ToolError):
                printed = await copy.read(f"{copy.scratch}/shoal-score.txt")
            if self._outputs:
                await self._outputs.keep_scored(copy, change, repeat)
        if ended.killed or ended.code:
            problem = _killed("score command", ended) or f"the score command exits with {ended.code}"
            return CheckRun(ended.code, ended.output, problem)
        before, last = ["", "", *printed.decode(errors="replace").strip().rsplit("\n", 2)][-2:]
        score = read_score(last)
        problem = "the score command's last line is not a finite number" if score is None else ""
        return CheckRun(0, ended.output, problem, score=score, ends_in_two_scores=read_score(before) is not None)

    async def _make(self, artifact: Artifact, change: Change, seed: int) -> dict[str, bytes] | CheckRun:
        """The artifact's files, or why there are none."""
        async with fresh_copy(artifact.workspaces, change) as copy:
            if failed := _failed_setup(copy):
                return failed
            ended = await copy.run(
                _COMMIT + artifact.command,
                self._check.timeout,
                _OUTPUT,
                {"SHOAL_SEED": str(seed)},
                self._needs.get("score"),
            )
            if ended.killed or ended.code:
                problem = _killed("artifact command", ended) or f"the artifact command exits with {ended.code}"
                return CheckRun(ended.code, ended.output, problem)
            try:
                made = await artifact.take(copy)
            except ToolError as error:
                return _unusable(error, ended.output)
            if self._outputs:
                await self._outputs.keep_scored(copy, change, seed)
            return made


def _failed_setup(copy: Workspace) -> CheckRun | None:
    if copy.setup and (copy.setup.code or copy.setup.killed):
        return CheckRun(
            copy.setup.code or 1, copy.setup.output, _killed("setup command", copy.setup) or "the setup command fails"
        )
    return None


def _unusable(error: ToolError, output: str) -> CheckRun:
    return CheckRun(0, output, f"the artifact cannot be scored. {one_line(str(error), 300).removesuffix('.')}")


def _killed(what: str, ended: CommandResult) -> str:
    require_started(f"The {what}", ended)
    return f"the {what} {ended.killed}" if ended.killed else ""
