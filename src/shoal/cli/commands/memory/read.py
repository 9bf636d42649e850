"""`memory show`, `search`, `analyze`, `lineage` and `graph`."""

import time
from collections.abc import Iterator, Sequence

from shoal.api.memory import MemoryLocation
from shoal.cli.commands.memory.lookup import Answer, choose_setup, facts_of, find, table
from shoal.cli.views.terminal import tell
from shoal.cli.views.wording import indented
from shoal.core.errors import UsageError
from shoal.core.record import RESULT, Analysis, Listing
from shoal.core.text import counted, listed, one_line
from shoal.memory.drawing import SHORT, as_dot, as_text, outcome

_MOST_CHILDREN = 50
_SECTIONS = {
    "leaders": "Leaders",
    "frontier": "Frontier",
    "unverified": "Unverified",
    "contested": "Contested",
    "hypotheses": "Open hypotheses",
    "insights": "Insights",
    "failures": "Failures",
    "abandoned": "Abandoned",
}
_NO_SETUP = "The memory has no setup yet. `shoal memory publish result` makes one, as do the discovery teams."


async def show(location: MemoryLocation, prefix: str) -> Answer:
    listing = await find(location.memory, prefix)
    children = await location.memory.children(listing.id)
    lines = list(described(listing))
    if children:
        lines += ["", "Built on by:", *table(children[:_MOST_CHILDREN], "  ")]
    if len(children) > _MOST_CHILDREN:
        lines.append(f"  and {len(children) - _MOST_CHILDREN:,} more")
    return Answer(lines, facts_of(listing) | {"children": [child.id for child in children]})


def described(listing: Listing) -> Iterator[str]:
    record = listing.record
    direction = "lower" if record.minimize else "higher"
    rows = {
        "Record": listing.id,
        "Kind": record.kind,
        "Author": f"{record.author}, in {record.run}" + (f", group {record.group}" if record.group else ""),
        "Time": time.strftime("%Y-%m-%d %H:%M", time.localtime(record.time)),
        "Builds on": listed((parent[:SHORT] for parent in record.parents), 20),
        "Evaluator": record.evaluator,
        "Judged": outcome(listing),
        "Measured": record.scores and f"{listed(f'{each:.10g}' for each in record.scores)}; {direction} is better",
        "Status": record.kind == RESULT and listing.status,
        "Evidence": listing.evidence,
    }
    yield from (f"{label:<11}{one_line(str(value), 300)}" for label, value in rows.items() if value)
    for text in filter(None, (record.text, record.detail)):
        yield from ("", indented(text))


async def search(location: MemoryLocation, query: str, kind: str, most: int) -> Answer:
    kind = kind.strip().lower()
    found = [await find(location.memory, oid) for oid in await location.memory.search(query, kind, most)]
    if found or await location.memory.search("", kind, 1):
        lines = table(found) if found else ["No record matches."]
    else:
        lines = [f'The memory has no record of kind "{one_line(kind, 40)}".' if kind else "The memory is empty."]
    return Answer(lines, {"records": list(map(facts_of, found))})


async def lineage(location: MemoryLocation, prefix: str) -> Answer:
    steps = await location.memory.lineage((await find(location.memory, prefix)).id)
    return Answer(table(steps), {"records": list(map(facts_of, steps))})


async def analyze(location: MemoryLocation, evaluator: str | None) -> Answer:
    setup, others = await choose_setup(location.memory, evaluator)
    analysis = await location.memory.analyze(setup.record.evaluator) if setup else Analysis()
    facts = _evaluators(setup, others) | {
        "records": analysis.records,
        **{name: list(map(facts_of, getattr(analysis, name))) for name in _SECTIONS},
        "slots": {slot: list(map(facts_of, listings)) for slot, listings in analysis.slots.items()},
        "top_cluster_share": analysis.top_cluster_share,
        "effective_clusters": analysis.effective_clusters,
        "monoculture": analysis.monoculture,
    }
    if setup:
        return Answer([*_analysis_lines(setup, analysis), *_mention(others)], facts)
    notes, _ = await location.memory.counts()
    return Answer(
        [_NO_SETUP, *([f"`shoal memory search` lists its {counted(notes, 'note')}."] if notes else [])], facts
    )


def _analysis_lines(setup: Listing, analysis: Analysis) -> Iterator[str]:
    record = setup.record
    direction = "; lower is better" if record.minimize else "; higher is better" if record.scores else ""
    yield f"Evaluator {one_line(record.evaluator)}: {counted(analysis.records, 'record')}{direction}."
    yield from table([setup], "  ")
    sections = {title: getattr(analysis, name) for name, title in _SECTIONS.items()}
    for title, listings in (sections | {f"Build on ({slot})": each for slot, each in analysis.slots.items()}).items():
        if listings:
            yield from ("", f"{title}:", *table(listings, "  "))
    if analysis.effective_clusters:
        spread = f"{analysis.effective_clusters:.1f} effective clusters of ideas"
        warning = " That is a monoculture." if analysis.monoculture else ""
        yield from ("", f"{spread}; the largest holds {analysis.top_cluster_share:.0%}.{warning}")


async def graph(location: MemoryLocation, evaluator: str | None, most: int, form: str) -> Answer:
    if (form := form.strip().lower()) not in ("text", "dot"):
        raise UsageError(f'There is no format "{one_line(form, 40)}".', "Give --format text or --format dot.")
    setup, others = await choose_setup(location.memory, evaluator)
    name = setup.record.evaluator if setup else ""
    analysis = await location.memory.analyze(name) if setup else Analysis()
    line = await location.memory.lineage(analysis.leaders[0].id) if analysis.leaders else []
    # The lineage leaves the newest records half the room, if they need it.
    newest = await location.memory.entries(name, most)
    wanted = [*reversed(line[-((most + 1) // 2) :]), *newest, *reversed(line)]
    shown = list({listing.id: listing for listing in wanted}.values())[:most]
    marked = {listing.id for listing in line}
    total = analysis.records if setup else (await location.memory.counts())[0]
    facts = _evaluators(setup, others) | {
        "records": list(map(facts_of, shown)),
        "leader_lineage": [listing.id for listing in line],
        "left_out": max(0, total - len(shown)),
    }
    notes = [f"{counted(left, 'record')} not shown; see --most."] if (left := facts["left_out"]) else []
    notes += _mention(others)
    if form == "dot":
        tell(*notes)
        return Answer(as_dot(shown, marked), facts)
    key = ["", "* marks the leader's lineage."] if marked else []
    return Answer([*as_text(shown, marked), *key, *notes] if shown else [_NO_SETUP], facts)


def _evaluators(setup: Listing | None, others: Sequence[Listing]) -> dict[str, object]:
    return {
        "evaluator": setup and setup.record.evaluator,
        "setup": setup and setup.id,
        "other_evaluators": [each.record.evaluator for each in others],
    }


def _mention(others: Sequence[Listing]) -> list[str]:
    names = one_line(listed(each.record.evaluator for each in others), 300)
    return [f"The memory has {counted(len(others), 'other evaluator')}: {names}. See --evaluator."] if others else []
