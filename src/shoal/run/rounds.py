"""Letting the team play until the judge passes its result and no work is left undone, or it has had its rounds."""

import asyncio
import signal
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from shoal.core.text import counted, excerpt
from shoal.core.work import MERGER
from shoal.discovery.research import Research
from shoal.journal.events import HeadJudged, RoundEnded, SessionEnded
from shoal.judge.judge import head_judged
from shoal.run.engine import Engine
from shoal.run.helm import Helm
from shoal.run.hub import RunHub
from shoal.run.incoming import KEY, Merging
from shoal.run.leftovers import of_this_run
from shoal.run.outcome import Ending, best_commit
from shoal.run.team import Crew
from shoal.run.undone import FELL_SHORT, Undone

_FEEDBACK_BYTES = 8000
_KILLED = 128 + signal.SIGKILL


@dataclass(frozen=True)
class _Standing:
    """How a round left the job."""

    ending: Ending
    """What the run ends with if no round follows."""
    shortfall: str = ""
    """What the judge has against the result."""
    undone: list[str] = field(default_factory=list)
    is_final: bool = False
    """Another round would be of no use, or against the user's wish."""


async def play_rounds(engine: Engine, hub: RunHub, helm: Helm) -> Ending:
    journal = engine.journal
    if engine.research:
        await engine.research.open(engine.plan.team.inherits(engine.plan.options))
        if engine.research.contest.solved.is_set():
            return (await _standing_of_contest(engine, engine.research)).ending
    for task in engine.board.open.values():
        if task.spec.role != MERGER:  # A merger is started again by the landing that waits for it.
            hub.staff.launch(task)
    if engine.merging and (problem := await _bring_in(engine, engine.merging, hub)):
        return Ending("failed", problem)
    ended, spent = list(journal.events(RoundEnded)), _rounds_spent(engine)
    while True:
        number, crew = len(ended) + 1, await _crew(engine, hub, ended)
        is_last = number >= spent + engine.plan.config.limits.rounds
        if engine.research:
            await _first_of(_play(engine, hub, crew), engine.research.contest.solved.wait())
            standing = await _standing_of_contest(engine, engine.research)
        else:
            await _play(engine, hub, crew)
            helm.has_added = bool(hub.staff.at_work)
            standing = await _standing(engine, number, is_last)
        if not standing.shortfall and not standing.undone:
            return standing.ending
        # Up to `spent`, a resume has only read its last round back from the journal.
        if number > spent and (standing.is_final or is_last):
            # Where a provider ended the last conversation, the check's findings are only its consequence.
            return replace(standing.ending, reason=f"{engine.caller.last_ending}\n{standing.ending.reason}".lstrip())
        ended.append(
            RoundEnded(
                key=str(number),
                commit=engine.trunk.head.oid,
                feedback=excerpt(standing.shortfall, _FEEDBACK_BYTES),
                undone=standing.undone,
                leftovers=await of_this_run(engine, number),
            )
        )
        await journal.commit(ended[-1])


def _rounds_spent(engine: Engine) -> int:
    """The rounds that had been played when the run last fell short. A resume has `limits.rounds` on top of them."""
    number, spent = 1, 0
    for event in engine.journal.events(RoundEnded, SessionEnded):
        number += isinstance(event, RoundEnded)
        if isinstance(event, SessionEnded) and event.status in FELL_SHORT:
            spent = number
    return spent


async def _bring_in(engine: Engine, merging: Merging, hub: RunHub) -> str:
    """Why the branch could not be merged, if so. Each resume after a failure tries again, under a key of its own."""
    failures, problem = sum(event.status == "failed" for event in engine.journal.events(SessionEnded)), ""
    for key in (KEY, *(f"{KEY}-{number + 2}" for number in range(failures))):
        landing = await hub.landings.land(key, merging.task, merging.rules.change, merging.summary)
        if not (problem := merging.problem(landing)):
            break
    return problem


async def _crew(engine: Engine, hub: RunHub, ended: list[RoundEnded]) -> Crew:
    config, render, parts = engine.plan.config, engine.kits[MERGER].templates.render, []
    began = engine.trunk.commit(ended[-1].commit) if ended else engine.start
    opening = await engine.judge.verdict(began.tree) if engine.judge else None
    for last in ended[-1:]:
        parts += [render("feedback", shortfall=last.feedback)] if last.feedback else []
        parts += [render("undone", causes=last.undone)] if last.undone else []
        parts += [render("leftovers", given=[], others=last.leftovers)] if last.leftovers else []
    feedback, number = "\n\n".join(parts), len(ended) + 1
    return Crew(config.goal, engine.plan.agents, config.check.minimize, feedback, opening, number, hub, engine.kits)


async def _standing(engine: Engine, number: int, is_last: bool) -> _Standing:
    judge, journal, head, green = engine.judge, engine.journal, engine.trunk.head, engine.mechanisms.green
    verdict = await judge.verdict(head.tree) if judge else None
    await journal.flush()
    undone = Undone(engine)
    if not judge or not verdict:
        return _unless_undone(Ending("finished", "The team ended."), undone.causes(head), undone, number)
    if (last := journal.last(HeadJudged)) and last.commit != head.oid:
        await journal.commit(head_judged(head.oid, verdict))
    best = best_commit(engine)
    # The green mark passes whenever the start did. While the trunk is broken, it is only a last resort.
    regression = await judge.regression(green.mark.tree, head.tree) if green else ""
    # A check that had to be killed has said nothing against the work, which is only left undelivered.
    may_fall_back = (is_last or undone.is_users_wish) and (best.oid != engine.start.oid or verdict.exit_code == _KILLED)
    for commit in (head,) if regression and not may_fall_back else (best, head):
        if not (shortfall := await judge.shortfall(commit.tree)):
            causes = undone.causes(commit)
            if regression and commit.oid != head.oid:
                causes.append(f"What landed after the green mark is left out. {_findings(regression)}")
            passed = Ending("passed", "The judge passed the delivered commit.", commit)
            return _unless_undone(passed, causes, undone, number)
    # A merger mends what the merge broke. It is not paid to finish the job.
    broken = await engine.merging.breakage(judge, head) if engine.merging else None
    if broken == "":
        reason = f"The merge broke nothing, but the branch still does not pass.\n{_findings(shortfall)}"
        return _Standing(Ending("failed", reason))
    what, causes = "the trunk's last commit" if regression else "the result", undone.causes(head)
    lines = [f"The judge does not pass {what} after {counted(number, 'round')}.", _findings(shortfall), *causes]
    feedback = "\n".join(filter(None, (engine.untested.hint(head.tree), broken or shortfall)))
    return _Standing(Ending("failed", "\n".join(lines)), feedback, causes)


def _unless_undone(ending: Ending, causes: list[str], undone: Undone, number: int) -> _Standing:
    if causes:
        reason = "\n".join([f"The job is not done after {counted(number, 'round')}.", *causes])
        ending = Ending("incomplete", reason, ending.commit)
    return _Standing(ending, undone=causes, is_final=undone.is_users_wish)


async def _standing_of_contest(engine: Engine, research: Research) -> _Standing:
    """Only a resume gives a further round: all that the judge could say, the team has read in the memory."""
    await research.last_look()
    if shortfall := await research.contest.shortfall():
        return _Standing(Ending("failed", _findings(shortfall)), shortfall, is_final=True)
    await engine.journal.flush()
    if causes := Undone(engine).causes(engine.trunk.head):
        return _Standing(Ending("incomplete", "\n".join(causes)), undone=causes, is_final=True)
    return _Standing(Ending("passed", "The judge passed the delivered commit."))


def _findings(shortfall: str) -> str:
    lines = shortfall.splitlines()
    if "Output:" in lines[:5]:
        # A command's first lines are about its start-up, and its last say what went wrong.
        start = lines.index("Output:") + 1
        return "\n".join([*lines[:start], *[line for line in lines[start:] if line.strip()][-6:]])
    return "\n".join(lines[:6])


async def _first_of(*rivals: Coroutine[Any, Any, object]) -> None:
    async with asyncio.TaskGroup() as group:
        running = [group.create_task(each) for each in rivals]
        await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        for each in running:
            each.cancel()


async def _play(engine: Engine, hub: RunHub, crew: Crew) -> None:
    """Until the team has ended, and so has all the work that its landings gave rise to."""
    green = engine.mechanisms.green
    if engine.mechanisms.claims:
        await engine.mechanisms.claims.look_at_trunk()
    async with asyncio.TaskGroup() as group:
        following = [group.create_task(each) for each in _followers(engine)]
        await engine.plan.team.play(crew, engine.plan.options)
        while True:
            await hub.staff.idle()
            if green:
                await green.catch_up()
            if not hub.staff.at_work and (not green or green.is_caught_up):
                break
        for each in following:
            each.cancel()


def _followers(engine: Engine) -> Iterator[Coroutine[Any, Any, None]]:
    """What goes on beside the team."""
    if engine.mechanisms.green:
        yield engine.mechanisms.green.follow()
    if engine.mechanisms.claims:
        yield engine.mechanisms.claims.watch_leases()
        yield engine.mechanisms.claims.follow_trunk()
    if engine.held_out and (research := engine.research):
        yield engine.held_out.follow(lambda: research.contest.best)
    elif engine.held_out:
        yield engine.held_out.follow(
            lambda: ((best := best_commit(engine)).oid, engine.omissions.as_delivered(best.tree))
        )
