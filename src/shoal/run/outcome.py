"""Choosing what to deliver, delivering it, and saying what it is worth."""

import asyncio
import re
from dataclasses import dataclass
from itertools import chain, islice

from shoal.coherence.mechanism import Submission
from shoal.core.proof import ChangedTest
from shoal.core.text import counted, listed
from shoal.journal.events import HeadJudged, SessionEnded, Status
from shoal.run.delivery import Delivery
from shoal.run.engine import Engine
from shoal.run.refusals import refusal_caveats
from shoal.run.taking import Taking
from shoal.run.undone import Undone
from shoal.run.unlanded import unlanded_work
from shoal.trunk.trunk import Commit, Draft

_MOST_SALVAGED = 8
_NEEDS_REVIEW = "The result passes only with changed tests or a changed checker. Check that the goal asked for that."


@dataclass(frozen=True)
class Ending:
    status: Status
    reason: str
    commit: Commit | None = None
    """What to deliver. By default, the best so far."""


def best_commit(engine: Engine) -> Commit:
    """The head, or the green mark where changes land unchecked. With a score, the landing that did best."""
    judge, check, green = engine.judge, engine.plan.config.check, engine.mechanisms.green
    head = green.mark if green else engine.trunk.head
    if not judge or not check.score or engine.merging or not judge.known(head.tree):
        return head
    commits = [head, *(engine.trunk.commit(e.commit) for e in reversed(list(engine.journal.events(HeadJudged))))]
    ranked = [
        (verdict.rank(check.minimize), c)
        for c in commits
        if (verdict := judge.known(c.tree)) and (verdict.green or not green or c is head)
    ]
    return max(ranked, key=lambda pair: pair[0])[1]


async def salvage(engine: Engine, drafts: list[Draft]) -> None:
    """After a limit: fill `drafts` with unfinished work that the judge finds better. This may be cut short.

    The drafts are delivered but do not land, because their agents go on from where they were if the run is resumed.
    """
    if not (judge := engine.judge) or engine.merging:
        return
    if engine.research:
        await engine.research.last_look()
        return
    if engine.mechanisms.green:
        await engine.mechanisms.green.last_look()
    base, minimize = best_commit(engine), engine.plan.config.check.minimize
    work = [each for each in unlanded_work(engine.journal, engine.board.tasks) if each.is_meant_to_land]
    # A finished proposal lacks only its verdict, so none is passed over.
    proposals = [each for each in work if each.task.spec.output == "propose" and each.task.handoff]
    names = {each.name for each in proposals}
    for _, task, change in proposals + [each for each in work if each.name not in names][-_MOST_SALVAGED:]:
        if engine.objection(task, change) or engine.mechanisms.examines(task):
            continue
        # Proposals are rivals, so each is tried on the base; other work adds up.
        below = [] if task.spec.output == "propose" else drafts[:]
        parent, best = (stack[-1].commit if stack else base for stack in (below, drafts))
        rebased = engine.trunk.rebase(change, parent)
        if rebased.conflicts or not rebased.change.files:
            continue
        message = f"Unfinished: {task.spec.title}\n\nShoal-Agent: {task.agent}\nShoal-Task: {task.key}"
        draft = engine.trunk.draft(parent, rebased.change.files, task.agent, message)
        arrival = engine.mechanisms.arrival(Submission("", task, change, "", change.base), draft)
        if engine.mechanisms.vet(arrival):
            continue
        new, old = [(await judge.verdict(commit.tree)).rank(minimize) for commit in (draft.commit, best)]
        step = parent.tree, draft.commit.tree
        if new > old and not await judge.regression(*step) and not await judge.question(*step):
            drafts[:] = [*below, draft]


async def deliver(engine: Engine, ending: Ending, salvaged: list[Draft]) -> tuple[SessionEnded, Commit]:
    landed = ending.commit or best_commit(engine)
    if engine.research:
        salvaged = await engine.research.contest.lineage()
    commit = salvaged[-1].commit if salvaged else landed
    delivery = Delivery(engine.journal, engine.created, engine.store, engine.trunk)
    await engine.journal.flush()
    await delivery.copy_trunk()
    rest = "" if landed.oid == engine.trunk.head.oid else "later landings, which did not do better"
    if engine.omissions.folders:
        history = engine.omissions.history(engine.journal, engine.trunk, landed, salvaged)
        commit = await delivery.copy_drafts(history) or engine.start
        rest = f"every landing, with {listed(engine.omissions.folders)}" if commit.oid != landed.oid else rest
    else:
        await delivery.copy_drafts(salvaged)
    kept = await delivery.keep(unlanded_work(engine.journal, engine.board.tasks), rest)
    if engine.merging:
        reports = [task.handoff for task in engine.board.tasks.values() if task.handoff]
        oid = await asyncio.to_thread(engine.merging.rewritten, commit, engine.folder.home, reports)
        commit = Commit(oid, commit.tree)
    branch = await delivery.set_branch(commit.oid)
    taking = Taking(engine.created, branch)
    take = await asyncio.to_thread(taking.command)
    verdict = engine.judge.known(commit.tree) if engine.judge else None
    changed = list(engine.start.tree.diff(commit.tree))
    caveats = _caveats(engine, commit, changed)
    if engine.mechanisms.green and (beyond := len(engine.trunk.commits) - 1 - engine.trunk.position(landed.oid)):
        caveats.append(
            f"The branch stops at the green mark, before {counted(beyond, 'landing')} that broke something, "
            "did no better, or had not been checked."
        )
    caveats += Undone(engine).caveats() + refusal_caveats(engine.journal)
    if engine.merging:
        caveats += engine.merging.caveats()
    if engine.mechanisms.claims:
        caveats += engine.mechanisms.claims.caveats()
    if engine.research:
        caveats += engine.research.contest.caveats()
    elif salvaged:
        authors = listed(draft.author for draft in salvaged)
        caveats.append(f"The branch ends with unfinished work by {authors}, which the judge found better than none.")
    if changed and ending.status != "failed":
        caveats += taking.caveats
    changed_tests = _changed_tests(engine, commit)
    untested = engine.untested.of(commit.tree)
    causes = [_NEEDS_REVIEW] * bool(changed_tests) + [engine.untested.reason(untested)] * bool(untested)
    if ending.status not in ("passed", "finished"):
        ending = Ending(ending.status, "\n".join([ending.reason, *_hints(engine, commit)]))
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
        proof=engine.judge.proof(commit.tree) if engine.judge else None,
        changed_tests=changed_tests,
        untested=untested,
        outputs=await engine.outputs.deliver(commit.oid, commit.tree.oid),
    )
    return ended, commit


def _hints(engine: Engine, commit: Commit) -> list[str]:
    """On dependencies that were not installed: for the result, or else for work that did not land."""
    left = (each.change for each in unlanded_work(engine.journal, engine.board.tasks))
    trees = chain([commit.tree], map(engine.store.tree_with, left))
    return list(islice(filter(None, map(engine.untested.hint, trees)), 1)) if engine.judge else []


def _changed_tests(engine: Engine, commit: Commit) -> list[ChangedTest]:
    """Those of an earlier run come first, with the reasons that its agents gave."""
    earlier = engine.created.unreviewed
    own = engine.reasons.added_to(engine.judge.changed_tests(commit.tree)) if engine.judge else []
    repeated = {each.test for each in earlier} if engine.merging else set()
    return [*earlier, *(each for each in own if each.test not in repeated)]


def _caveats(engine: Engine, commit: Commit, changed: list[str]) -> list[str]:
    if not engine.judge:
        return ["The result is unchecked: no --check or --score was given."]
    verdict, baseline = engine.judge.known(commit.tree), engine.judge.known(engine.start.tree)
    if not verdict or not baseline:
        return ["The delivered commit was not checked."]
    if engine.merging:
        return []  # It has taken over the caveats of the runs that it merges.
    caveats, check = [], engine.plan.config.check
    if verdict.tests_total and not (baseline.passing or baseline.failed) and not engine.protection.had_tests:
        caveats.append("The agents wrote all the tests, so passing shows only that the code agrees with them.")
    if check.score and changed and not engine.plan.config.artifact.command:
        caveats.append(
            "Unless the scorer runs the agents' code as a subprocess, that code could have forged the score."
        )
    scorer = set(re.findall(r"[\w./-]+", (check.score or "").replace("./", "")))
    scorer |= {"Makefile", "makefile", "GNUmakefile"} if "make" in scorer else set()
    run = engine.judge.programs_run()
    if altered := [path for path in changed if path in run or engine.protection.local(path) in scorer]:
        caveats.append(
            f"The agents changed {listed(altered)}, which the judge runs. If they should not, use --protect."
        )
    return caveats
