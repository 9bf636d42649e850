"""Choosing what to deliver, delivering it, and saying what it is worth."""

import asyncio
import re
from dataclasses import dataclass
from itertools import chain, islice

from shoal.core.proof import ChangedTest
from shoal.core.text import counted, listed
from shoal.journal.events import HeadJudged, SessionEnded, Status
from shoal.mechanisms.base import Submission
from shoal.run.delivery.refusals import refusal_caveats
from shoal.run.delivery.take_command import Taking
from shoal.run.delivery.undone import Undone
from shoal.run.wiring import RunServices
from shoal.stored.branch import Delivery
from shoal.stored.unlanded import unlanded_work
from shoal.trunk.trunk import Commit, Draft

_MOST_SALVAGED = 8
_NEEDS_REVIEW = "The result passes only with changed tests or a changed checker. Check that the goal asked for that."


@dataclass(frozen=True)
class Ending:
    status: Status
    reason: str
    commit: Commit | None = None
    """What to deliver. By default, the best so far."""


def best_commit(services: RunServices) -> Commit:
    """The head, or the green mark where changes land unchecked. With a score, the landing that did best."""
    judge, check, green = services.judge, services.plan.config.check, services.mechanisms.green
    head = green.mark if green else services.trunk.head
    if not judge or not check.score or services.merging or not judge.known(head.tree):
        return head
    commits = [head, *(services.trunk.commit(e.commit) for e in reversed(list(services.journal.events(HeadJudged))))]
    ranked = [
        (verdict.rank(check.minimize), c)
        for c in commits
        if (verdict := judge.known(c.tree)) and (verdict.green or not green or c is head)
    ]
    return max(ranked, key=lambda pair: pair[0])[1]


async def salvage(services: RunServices, drafts: list[Draft]) -> None:
    """After a limit: fill `drafts` with unfinished work that the judge finds better. This may be cut short.

    The drafts are delivered but do not land, because their agents go on from where they were if the run is resumed.
    """
    if not (judge := services.judge) or services.merging:
        return
    if services.research:
        await services.research.last_look()
        return
    if services.mechanisms.green:
        await services.mechanisms.green.last_look()
    base, minimize = best_commit(services), services.plan.config.check.minimize
    work = [each for each in unlanded_work(services.journal, services.task_tree.tasks) if each.is_meant_to_land]
    # A finished proposal lacks only its verdict, so none is passed over.
    proposals = [each for each in work if each.task.spec.output == "propose" and each.task.handoff]
    names = {each.name for each in proposals}
    for _, task, change in proposals + [each for each in work if each.name not in names][-_MOST_SALVAGED:]:
        if services.objection(task, change) or services.mechanisms.checks_async(task):
            continue
        # Proposals are rivals, so each is tried on the base; other work adds up.
        below = [] if task.spec.output == "propose" else drafts[:]
        parent, best = (stack[-1].commit if stack else base for stack in (below, drafts))
        rebased = services.trunk.rebase(change, parent)
        if rebased.conflicts or not rebased.change.files:
            continue
        message = f"Unfinished: {task.spec.title}\n\nShoal-Agent: {task.agent}\nShoal-Task: {task.key}"
        draft = services.trunk.draft(parent, rebased.change.files, task.agent, message)
        arrival = services.mechanisms.merged(Submission("", task, change, "", change.base), draft)
        if services.mechanisms.check_merged(arrival):
            continue
        new, old = [(await judge.verdict(commit.tree)).rank(minimize) for commit in (draft.commit, best)]
        step = parent.tree, draft.commit.tree
        if new > old and not await judge.regression(*step) and not await judge.question(*step):
            drafts[:] = [*below, draft]


async def deliver(services: RunServices, ending: Ending, salvaged: list[Draft]) -> tuple[SessionEnded, Commit]:
    landed = ending.commit or best_commit(services)
    if services.research:
        salvaged = await services.research.contest.lineage()
    commit = salvaged[-1].commit if salvaged else landed
    delivery = Delivery(services.journal, services.created, services.store, services.trunk)
    await services.journal.flush()
    await delivery.copy_trunk()
    rest = "" if landed.oid == services.trunk.head.oid else "later landings, which did not do better"
    if services.excluded_folders.folders:
        history = services.excluded_folders.history(services.journal, services.trunk, landed, salvaged)
        commit = await delivery.copy_drafts(history) or services.start
        rest = f"every landing, with {listed(services.excluded_folders.folders)}" if commit.oid != landed.oid else rest
    else:
        await delivery.copy_drafts(salvaged)
    kept = await delivery.keep(unlanded_work(services.journal, services.task_tree.tasks), rest)
    if services.merging:
        reports = [task.handoff for task in services.task_tree.tasks.values() if task.handoff]
        oid = await asyncio.to_thread(services.merging.rewritten, commit, services.folder.home, reports)
        commit = Commit(oid, commit.tree)
    branch = await delivery.set_branch(commit.oid)
    taking = Taking(services.created, branch)
    take = await asyncio.to_thread(taking.command)
    verdict = services.judge.known(commit.tree) if services.judge else None
    changed = list(services.start.tree.diff(commit.tree))
    caveats = _caveats(services, commit, changed)
    if services.mechanisms.green and (beyond := len(services.trunk.commits) - 1 - services.trunk.position(landed.oid)):
        caveats.append(
            f"The branch stops at the green mark, before {counted(beyond, 'landing')} that broke something, "
            "did no better, or had not been checked."
        )
    caveats += Undone(services).caveats() + refusal_caveats(services.journal)
    if services.merging:
        caveats += services.merging.caveats()
    if services.mechanisms.claims:
        caveats += services.mechanisms.claims.caveats()
    if services.research:
        caveats += services.research.contest.caveats()
    elif salvaged:
        authors = listed(draft.author for draft in salvaged)
        caveats.append(f"The branch ends with unfinished work by {authors}, which the judge found better than none.")
    if changed and ending.status != "failed":
        caveats += taking.caveats
    changed_tests = _changed_tests(services, commit)
    untested = services.untested.of(commit.tree)
    causes = [_NEEDS_REVIEW] * bool(changed_tests) + [services.untested.reason(untested)] * bool(untested)
    if ending.status not in ("passed", "finished"):
        ending = Ending(ending.status, "\n".join([ending.reason, *_hints(services, commit)]))
    elif causes:
        ending = Ending("review", "\n".join(causes))
    ended = SessionEnded(
        status=ending.status,
        reason=ending.reason,
        branch=branch,
        commit=commit.oid,
        take=take if changed and ending.status != "failed" else "",
        changed_files=len(changed),
        tests_passed=verdict.tests_passed if verdict else None,
        tests_total=verdict.tests_total if verdict else None,
        score=verdict.score if verdict else None,
        kept=kept,
        caveats=caveats,
        proof=services.judge.proof(commit.tree) if services.judge else None,
        changed_tests=changed_tests,
        untested=untested,
        outputs=await services.outputs.deliver(commit.oid, commit.tree.oid),
    )
    return ended, commit


def _hints(services: RunServices, commit: Commit) -> list[str]:
    """On dependencies that were not installed: for the result, or else for work that did not land."""
    left = (each.change for each in unlanded_work(services.journal, services.task_tree.tasks))
    trees = chain([commit.tree], map(services.store.tree_with, left))
    return list(islice(filter(None, map(services.untested.hint, trees)), 1)) if services.judge else []


def _changed_tests(services: RunServices, commit: Commit) -> list[ChangedTest]:
    """Those of an earlier run come first, with the reasons that its agents gave."""
    earlier = services.created.unreviewed
    own = services.reasons.added_to(services.judge.changed_tests(commit.tree)) if services.judge else []
    repeated = {each.test for each in earlier} if services.merging else set()
    return [*earlier, *(each for each in own if each.test not in repeated)]


def _caveats(services: RunServices, commit: Commit, changed: list[str]) -> list[str]:
    if not services.judge:
        return ["The result is unchecked: no --check or --score was given."]
    verdict, baseline = services.judge.known(commit.tree), services.judge.known(services.start.tree)
    if not verdict or not baseline:
        return ["The delivered commit was not checked."]
    if services.merging:
        return []  # It has taken over the caveats of the runs that it merges.
    caveats, check = [], services.plan.config.check
    if verdict.tests_total and not (baseline.passing or baseline.failed) and not services.protection.had_tests:
        caveats.append("The agents wrote all the tests, so passing shows only that the code agrees with them.")
    if check.score and changed and not services.plan.config.artifact.command:
        caveats.append(
            "Unless the scorer runs the agents' code as a subprocess, that code could have forged the score."
        )
    scorer = set(re.findall(r"[\w./-]+", (check.score or "").replace("./", "")))
    scorer |= {"Makefile", "makefile", "GNUmakefile"} if "make" in scorer else set()
    run = services.judge.programs_run()
    if altered := [path for path in changed if path in run or services.protection.local(path) in scorer]:
        caveats.append(
            f"The agents changed {listed(altered)}, which the judge runs. If they should not, use --protect."
        )
    return caveats
