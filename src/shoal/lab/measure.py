"""Measuring a study's runs from their journals."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shoal.core.errors import RunError
from shoal.core.verdict import Verdict
from shoal.journal import events as e
from shoal.journal.codec import Loader
from shoal.journal.folds.progress import Progress
from shoal.journal.folds.spend import Tally
from shoal.lab.behaviour import Behaviour
from shoal.lab.cells import Cell, spent_by_folder
from shoal.lab.conductor import overall_cap
from shoal.lab.result import NOT_RUN, REFUSED, ArmFacts, Outcome, Point, RunResult
from shoal.lab.reward import RewardScale
from shoal.lab.study import Study
from shoal.stored.stored_run import StoredRun, read_progress

MOST_POINTS = 60


class _Moment(NamedTuple):
    event: e.HeadJudged | e.HeldOutScored | e.TookTheLead
    usd: float | None
    tokens: int
    seconds: float


def outcome_of(study: Study, cells: Sequence[Cell], folder: Path) -> Outcome:
    arms = {
        cell.arm.name: ArmFacts(
            cell.arm.name, cell.arm.family, cell.config.team, cell.size, dict(cell.arm.swept), cell.config.roles
        )
        for cell in cells
    }
    return Outcome(
        title=study.title,
        baseline=study.baseline,
        matched=study.each.model_dump(exclude_none=True),
        cap=overall_cap(study, cells),
        spent=sum(spent_by_folder(folder).values()),
        arms=list(arms.values()),
        results=_results(cells),
    )


def _results(cells: Sequence[Cell]) -> list[RunResult]:
    """Each cell's result. Where a task's rewards go below 0, a run with nothing to show gets the lowest of them."""
    results, floors = [measure(cell) for cell in cells], defaultdict[str, float](float)
    for result in results:
        floors[result.task] = min([floors[result.task], *(point.reward for point in result.curve)])
    return [
        measure(cell, floors[result.task]) if result.reward == 0 and floors[result.task] else result
        for cell, result in zip(cells, results, strict=True)
    ]


def measure(cell: Cell, floor: float = 0.0) -> RunResult:
    """The result of the cell's run. `floor` is the reward if it delivered nothing that can be measured."""
    run, crash = cell.run, cell.crash
    blank = RunResult(cell.arm.name, cell.task.name, cell.repeat, NOT_RUN)
    if not run or not read_progress(run).session:
        return replace(blank, status=REFUSED, reason=crash, reward=floor, usd=0.0) if crash else blank
    with StoredRun(run, at_one_moment=True) as stored:
        reading = _JournalPass(cell, stored)
        progress = reading.progress.seen_from_outside(stored.is_running)
        total, ending = progress.spend.total, progress.ending
        status = "error" if crash else progress.status
        result = replace(
            blank,
            status=status,
            reason=crash or (ending.reason if ending else ""),
            folder=str(cell.folder),
            usd=_usd(total),
            tokens=total.tokens,
            seconds=progress.elapsed,
            curve=reading.curve(),
            behaviour=reading.behaviour.figures(),
            agents=len(reading.behaviour.agents),
        )
        if status != "error" and not cell.is_done(progress):
            return result
        delivered = reading.reward_of(ending.commit, ending) if ending and ending.commit else None
    reward = floor if delivered is None else delivered
    return replace(
        result, reward=reward, curve=[*result.curve, Point(reward, result.usd, total.tokens, result.seconds)]
    )


class _JournalPass:
    """One pass over a journal."""

    def __init__(self, cell: Cell, stored: StoredRun) -> None:
        self._stored, self._start = stored, stored.tree(stored.created.start)
        self.progress = Progress()
        self.behaviour = Behaviour(stored, self._start, bool(cell.config.reference.program))
        self._load: Loader[Verdict] = Loader(Verdict)
        self._verdicts: dict[str, str] = {}
        self._moments: list[_Moment] = []
        event: e.Event
        for event in stored.events():
            self.progress.apply(event)
            self.behaviour.apply(event)
            if isinstance(event, e.Judged) and event.key.count("/") == 1:  # No sample, and no rerun.
                self._verdicts[event.tree] = event.verdict
            elif isinstance(event, e.HeadJudged | e.HeldOutScored | e.TookTheLead):
                total = self.progress.spend.total
                self._moments.append(_Moment(event, _usd(total), total.tokens, self.progress.elapsed))
        self._held_out = [each.event for each in self._moments if isinstance(each.event, e.HeldOutScored)]
        self._held_out_total = max((each.tests_total for each in self._held_out), default=0)
        self._scale = RewardScale(cell.task, cell.config, self._verdict(self._start.oid))

    def reward_of(self, commit: str, ending: e.SessionEnded | None = None) -> float | None:
        """The reward of a commit, if it was judged. `ending` is given for the commit that the run delivered."""
        if self._scale.by == "held-out":
            # After an error the delivered commit is not scored, and the last that was stands for it.
            return self._reward_at(self._held_out[-1]) if self._held_out else None
        with suppress(RunError):  # A killed run has its last commits only as events.
            tree = self._stored.tree(commit)
            if verdict := self._verdict(tree.oid):
                changed = self._start.diff(tree)
                if ending:
                    return self._scale.of_delivery(verdict, changed, ending)
                return self._scale.of_verdict(verdict, changed)
        return None

    def curve(self) -> list[Point]:
        """The reward over time, less its last point. It is thinned first, since each point may need a large verdict."""
        is_held_out = self._scale.by == "held-out"
        moments = [each for each in self._moments if isinstance(each.event, e.HeldOutScored) == is_held_out]
        step = max(1, -(-len(moments) // (MOST_POINTS - 1)))
        rewards = ((self._reward_at(each.event), each) for each in moments[::step])
        return [Point(reward, each.usd, each.tokens, each.seconds) for reward, each in rewards if reward is not None]

    def _reward_at(self, event: e.HeadJudged | e.HeldOutScored | e.TookTheLead) -> float | None:
        if isinstance(event, e.HeldOutScored):
            return self._scale.of_held_out(event, self._held_out_total)
        if isinstance(event, e.TookTheLead):
            return self._scale.of_score(event.score) if self._scale.by == "score" else None
        return self.reward_of(event.commit)

    def _verdict(self, tree: str) -> Verdict | None:
        blob = self._verdicts.get(tree)
        return self._load(zlib.decompress(self._stored.read(blob))) if blob else None


def _usd(total: Tally) -> float | None:
    return None if total.unpriced_calls else total.known_usd
