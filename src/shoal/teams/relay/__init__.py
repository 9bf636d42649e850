"""Each item of a mechanical queue passes from an implementer, by two hostile reviewers, to a fixer."""

import asyncio
import re
from pathlib import Path

from shoal import Crew, Handoff, Landing, Role, TaskSpec, Team
from shoal.teams.relay.items import MOST_ITEMS, Item, Options, make_queue

_LANDED, _UNCHANGED = "landed", "nothing was changed"
_LENSES = ("behaviour", "completeness")
_VERDICT = re.compile(r"^[\W_]*(?i:verdict[\W_]*)?(?:(STUB|REJECT)\b|(?i:(approve|reject|stub)(?:e?d)?[\W_]*$))")
_MOST_NAMED = 5


async def play(crew: Crew, options: Options) -> None:
    items: list[Item] = await crew.once("queue", lambda: make_queue(crew, options))
    first = await crew.decide("pilot-size", await _pilot_size(crew, options))
    # Otherwise every implementer would be paid before the first review, and a cap would leave nothing landed.
    under_way = asyncio.Semaphore(crew.agents)

    async def in_turn(number: int) -> str:
        async with under_way:
            return await _relay(crew, f"item-{number + 1}", items[number])

    numbers = range(len(items))
    outcomes = await crew.together(map(in_turn, numbers[:first]))
    if 0 < first < len(items):
        went_well = _LANDED in outcomes and set(outcomes) <= {_LANDED, _UNCHANGED}
        if await crew.decide("pilot", "passed" if went_well else "failed") == "failed":
            await _stop_after_pilot(crew, items, outcomes)
            return
    outcomes += await crew.together(map(in_turn, numbers[first:]))
    undone = _failures(items, outcomes)
    await crew.decide("undone", [item for item, _ in undone])
    if undone:
        await crew.undone("items", f"{len(undone):,} of {len(items):,} items failed. {_account(undone)}")


async def _pilot_size(crew: Crew, options: Options) -> int:
    """How many items go first. A pilot that went badly is run again with the items that spoilt it."""
    if await crew.earlier("pilot") == "passed":
        return 0
    return min(options.pilot, await crew.earlier("pilot-left") or options.pilot)


async def _stop_after_pilot(crew: Crew, items: list[Item], outcomes: list[str]) -> None:
    bad, waiting = _failures(items, outcomes) or list(zip(items, outcomes, strict=False)), items[len(outcomes) :]
    await crew.decide("pilot-left", len(bad))
    await crew.decide("undone", [item for item, _ in bad] + waiting)
    stopped = f"The pilot went badly, so {len(waiting):,} of {len(items):,} items were not started."
    remedy = "Mend the goal, the queue or the models, or set teams.relay.pilot=0."
    await crew.undone("items", f"{stopped} {_account(bad)} {remedy}")


def _failures(items: list[Item], outcomes: list[str]) -> list[tuple[Item, str]]:
    return [
        (item, outcome) for item, outcome in zip(items, outcomes, strict=False) if outcome not in (_LANDED, _UNCHANGED)
    ]


async def _relay(crew: Crew, key: str, item: Item) -> str:
    """Pass one item through the relay. Returns what became of it."""
    name, detail = item
    brief = crew.prompt("implementer", "relay-item", goal=crew.goal, name=name, detail=detail, feedback=crew.feedback)
    draft = await crew.work(f"{key}/implement", TaskSpec("implementer", brief, title=name, output="propose"))
    if draft.problem or not draft.change:
        return f"its implementer did not finish: {draft.problem}" if draft.problem else _UNCHANGED
    reviews = await _review(crew, f"{key}/review", name, draft)
    if problem := next((review.problem for review in reviews if review.problem), ""):
        await crew.decline(draft, "it could not be reviewed")
        return f"a reviewer did not finish: {problem}"
    findings = [review.summary for review in reviews if _verdict(review) != "approve"]
    if not findings:
        landing = await crew.accept(draft)
        if landing.outcome != "refused":
            return _outcome_of(landing)
        findings = [f"The reviewers approved, but the change was refused. {landing.detail}"]
    is_stub = "stub" in map(_verdict, reviews)
    brief = crew.prompt("fixer", "relay-fix", brief=brief, findings=findings, stub=is_stub)
    fixer = TaskSpec("fixer", brief, title=name, start=draft.change, supervised=True)
    if is_stub:
        return await _replace_stub(crew, key, draft, fixer)
    fixed = await crew.work(f"{key}/fix", fixer)
    if fixed.commit:
        return f"its fixer did not finish: {fixed.problem}" if fixed.problem else _LANDED
    await crew.decline(draft, "it was refused, and its fixer landed nothing")
    return f"its fixer landed nothing: {fixed.problem or fixed.summary}"


async def _replace_stub(crew: Crew, key: str, draft: Handoff, fixer: TaskSpec) -> str:
    """Have a stub replaced. A fixer may overrule other findings, but this stands until both reviewers drop it."""
    await crew.decline(draft, "a reviewer refused it as a stub")
    fixed = await crew.work(f"{key}/fix", fixer.but(output="propose"))
    if fixed.problem or not fixed.change:
        return "a reviewer refused it as a stub, and its fixer did not replace that"
    if not set(map(_verdict, await _review(crew, f"{key}/again", fixer.title, fixed))) <= {"approve", "reject"}:
        return "a reviewer refused it as a stub, and did not clear what its fixer made"
    return _outcome_of(await crew.accept(fixed))


async def _review(crew: Crew, key: str, name: str, proposal: Handoff) -> list[Handoff]:
    """Both reviews of a proposal. An answer has no tools, system prompt or briefing, so they know only the diff."""
    diff = await crew.diff(proposal)
    briefs = {lens: crew.prompt("reviewer", "relay-review", diff=diff, lens=lens) for lens in _LENSES}
    return await crew.together(
        crew.work(f"{key}-{lens}", TaskSpec("reviewer", brief, title=f"Review {name}", output="answer"))
        for lens, brief in briefs.items()
    )


def _verdict(review: Handoff) -> str:
    """The harshest verdict that a review gives. Empty if it gives none."""
    said = {(found[1] or found[2]).lower() for line in review.summary.splitlines() if (found := _VERDICT.match(line))}
    return next((word for word in ("stub", "reject", "approve") if word in said and not review.problem), "")


def _outcome_of(landing: Landing) -> str:
    return {"landed": _LANDED, "empty": _UNCHANGED}.get(landing.outcome, f"it could not land: {landing.detail}")


def _account(failures: list[tuple[Item, str]]) -> str:
    named = [
        f"{item[0][:80]}: {' '.join(outcome.split())[:200].rstrip('.')}." for item, outcome in failures[:_MOST_NAMED]
    ]
    return " ".join(named) + (f" And {len(failures) - _MOST_NAMED:,} more." if len(failures) > _MOST_NAMED else "")


RELAY = Team(
    name="relay",
    summary="For each item of a queue: an implementer, two reviewers who see only the diff, and a fixer.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts"],
    roles=lambda options: [
        Role("implementer", "relay-implementer"),
        Role("reviewer", "reviewer"),
        Role("fixer", "relay-fixer"),
    ],
    play=play,
    places=lambda options: 8,
    settings={"limits": {"total_agents": 20 * MOST_ITEMS}},
)
