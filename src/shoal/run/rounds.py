"""Letting the team play until the judge passes its result and no work is left undone, or it has had its rounds."""

import asyncio
import signal
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from shoal.core.text import counted, excerpt
from shoal.core.work import MERGER
from shoal.journal.events import HeadJudged, RoundEnded, SessionEnded
from shoal.judge.judge import head_judged
from shoal.research.research import Research
from shoal.run.control.handler import SteeringHandler
from shoal.run.delivery.leftovers import of_this_run
from shoal.run.delivery.outcome import Ending, best_commit
from shoal.run.delivery.undone import FELL_SHORT, Undone
from shoal.run.hub.door import RunHub
from shoal.run.modes.merge import KEY, Merging
from shoal.run.team_api import Crew
from shoal.run.wiring import RunServices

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


async def play_rounds(services: RunServices, hub: RunHub, steering_handler: SteeringHandler) -> Ending:
    journal = services.journal
    if services.research:
        await services.research.open(services.plan.team.inherits(services.plan.options))
        if services.research.contest.solved.is_set():
            return (await _standing_of_contest(services, services.research)).ending
    for task in services.task_tree.open.values():
        if task.spec.role != MERGER:  # A merger is started again by the landing that waits for it.
            hub.scheduler.launch(task)
    if services.merging and (problem := await _bring_in(services, services.merging, hub)):
        return Ending("failed", problem)
    ended, spent = list(journal.events(RoundEnded)), _rounds_spent(services)
    while True:
        number, crew = len(ended) + 1, await _crew(services, hub, ended)
        is_last = number >= spent + services.plan.config.limits.rounds
        if services.research:
            await _first_of(_play(services, hub, crew), services.research.contest.solved.wait())
            standing = await _standing_of_contest(services, services.research)
        else:
            await _play(services, hub, crew)
            steering_handler.has_added = bool(hub.scheduler.at_work)
            standing = await _standing(services, number, is_last)
        if not standing.shortfall and not standing.undone:
            return standing.ending
        # Up to `spent`, a resume has only read its last round back from the journal.
        if number > spent and (standing.is_final or is_last):
            # Where a provider ended the last conversation, the check's findings are only its consequence.
            return replace(standing.ending, reason=f"{services.caller.last_ending}\n{standing.ending.reason}".lstrip())
        ended.append(
            RoundEnded(
                key=str(number),
                commit=services.trunk.head.oid,
                feedback=excerpt(standing.shortfall, _FEEDBACK_BYTES),
                undone=standing.undone,
                leftovers=await of_this_run(services, number),
            )
        )
        await journal.commit(ended[-1])


def _rounds_spent(services: RunServices) -> int:
    """The rounds that had been played when the run last fell short. A resume has `limits.rounds` on top of them."""
    number, spent = 1, 0
    for event in services.journal.events(RoundEnded, SessionEnded):
        number += isinstance(event, RoundEnded)
        if isinstance(event, SessionEnded) and event.status in FELL_SHORT:
            spent = number
    return spent


async def _bring_in(services: RunServices, merging: Merging, hub: RunHub) -> str:
    """Why the branch could not be merged, if so. Each resume after a failure tries again, under a key of its own."""
    failures, problem = sum(event.status == "failed" for event in services.journal.events(SessionEnded)), ""
    for key in (KEY, *(f"{KEY}-{number + 2}" for number in range(failures))):
        landing = await hub.landings.land(key, merging.task, merging.rules.change, merging.summary)
        if not (problem := merging.problem(landing)):
            break
    return problem


async def _crew(services: RunServices, hub: RunHub, ended: list[RoundEnded]) -> Crew:
    config, render, parts = services.plan.config, services.role_setups[MERGER].templates.render, []
    began = services.trunk.commit(ended[-1].commit) if ended else services.start
    opening = await services.judge.verdict(began.tree) if services.judge else None
    for last in ended[-1:]:
        parts += [render("feedback", shortfall=last.feedback)] if last.feedback else []
        parts += [render("undone", causes=last.undone)] if last.undone else []
        parts += [render("leftovers", given=[], others=last.leftovers)] if last.leftovers else []
    feedback, number = "\n\n".join(parts), len(ended) + 1
    return Crew(
        config.goal, services.plan.agents, config.check.minimize, feedback, opening, number, hub, services.role_setups
    )


async def _standing(services: RunServices, number: int, is_last: bool) -> _Standing:
    judge, journal, head, green = services.judge, services.journal, services.trunk.head, services.mechanisms.green
    verdict = await judge.verdict(head.tree) if judge else None
    await journal.flush()
    undone = Undone(services)
    if not judge or not verdict:
        return _unless_undone(Ending("finished", "The team ended."), undone.causes(head), undone, number)
    if (last := journal.last(HeadJudged)) and last.commit != head.oid:
        await journal.commit(head_judged(head.oid, verdict))
    best = best_commit(services)
    # The green mark passes whenever the start did. While the trunk is broken, it is only a last resort.
    regression = await judge.regression(green.mark.tree, head.tree) if green else ""
    # A check that had to be killed has said nothing against the work, which is only left undelivered.
    may_fall_back = (is_last or undone.is_users_wish) and (
        best.oid != services.start.oid or verdict.exit_code == _KILLED
    )
    for commit in (head,) if regression and not may_fall_back else (best, head):
        if not (shortfall := await judge.why_not_passed(commit.tree)):
            causes = undone.causes(commit)
            if regression and commit.oid != head.oid:
                causes.append(f"What landed after the green mark is left out. {_findings(regression)}")
            passed = Ending("passed", "The judge passed the delivered commit.", commit)
            return _unless_undone(passed, causes, undone, number)
    # A merger mends what the merge broke. It is not paid to finish the job.
    broken = await services.merging.breakage(judge, head) if services.merging else None
    if broken == "":
        reason = f"The merge broke nothing, but the branch still does not pass.\n{_findings(shortfall)}"
        return _Standing(Ending("failed", reason))
    what, causes = "the trunk's last commit" if regression else "the result", undone.causes(head)
    lines = [f"The judge does not pass {what} after {counted(number, 'round')}.", _findings(shortfall), *causes]
    feedback = "\n".join(filter(None, (services.untested.hint(head.tree), broken or shortfall)))
    return _Standing(Ending("failed", "\n".join(lines)), feedback, causes)


def _unless_undone(ending: Ending, causes: list[str], undone: Undone, number: int) -> _Standing:
    if causes:
        reason = "\n".join([f"The job is not done after {counted(number, 'round')}.", *causes])
        ending = Ending("incomplete", reason, ending.commit)
    return _Standing(ending, undone=causes, is_final=undone.is_users_wish)


async def _standing_of_contest(services: RunServices, research: Research) -> _Standing:
    """Only a resume gives a further round: all that the judge could say, the team has read in the memory."""
    await research.last_look()
    if shortfall := await research.contest.shortfall():
        return _Standing(Ending("failed", _findings(shortfall)), shortfall, is_final=True)
    await services.journal.flush()
    if causes := Undone(services).causes(services.trunk.head):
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


async def _play(services: RunServices, hub: RunHub, crew: Crew) -> None:
    """Until the team has ended, and so has all the work that its landings gave rise to."""
    green = services.mechanisms.green
    if services.mechanisms.claims:
        await services.mechanisms.claims.look_at_trunk()
    async with asyncio.TaskGroup() as group:
        following = [group.create_task(each) for each in _followers(services)]
        await services.plan.team.play(crew, services.plan.options)
        while True:
            await hub.scheduler.idle()
            if green:
                await green.catch_up()
            if not hub.scheduler.at_work and (not green or green.is_caught_up):
                break
        for each in following:
            each.cancel()


def _followers(services: RunServices) -> Iterator[Coroutine[Any, Any, None]]:
    """What goes on beside the team."""
    if services.mechanisms.green:
        yield services.mechanisms.green.follow()
    if services.mechanisms.claims:
        yield services.mechanisms.claims.watch_leases()
        yield services.mechanisms.claims.follow_trunk()
    if services.held_out and (research := services.research):
        yield services.held_out.follow(lambda: research.contest.best)
    elif services.held_out:
        yield services.held_out.follow(
            lambda: ((best := best_commit(services)).oid, services.excluded_folders.as_delivered(best.tree))
        )
