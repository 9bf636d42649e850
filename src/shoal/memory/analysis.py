"""How the work under one evaluator stands."""

from collections import Counter
from math import exp, fsum, log

from shoal.core.record import Analysis, Listing
from shoal.core.text import printable
from shoal.memory.clusters import WINDOW, Clusters
from shoal.memory.index import INSIGHTS, Index
from shoal.memory.selection import RECENT, Candidate, fill_slots

_LISTED = 10
_LONGEST_DESCRIPTION = 500
_MONOCULTURE_SHARE, _FEWEST_FOR_MONOCULTURE = 0.6, 10
_OURS = "evaluator = ?1 AND minimize = ?2"
_NEWEST, _BEST = "ORDER BY time DESC, id DESC", "ORDER BY merit DESC, time, id"


def analyze(index: Index, clusters: Clusters, evaluator: str) -> Analysis:
    evaluator = printable(evaluator)
    # An evaluator has one direction. Should a stray record claim the other, it stays out.
    counts = [index.rows(f"SELECT count(*) FROM records WHERE {_OURS}", evaluator, way)[0][0] for way in (0, 1)]
    if not evaluator or not any(counts):
        return Analysis()
    ours = evaluator, counts[1] > counts[0]

    def listed(by: str, condition: str, order: str, *values: object) -> list[Listing]:
        return index.listings(f"INDEXED BY {by} WHERE {_OURS} AND {condition} {order} LIMIT {_LISTED}", *ours, *values)

    results = f"FROM records INDEXED BY results WHERE {_OURS} AND kind = 'result'"
    [(all_work,)] = index.rows(f"SELECT count(*) {results}", *ours)
    recent = index.rows(f"SELECT time, id {results} {_NEWEST} LIMIT {RECENT}", *ours)
    window = index.rows(
        f"SELECT id, time, merit, follow_ons, substr(text, 1, {_LONGEST_DESCRIPTION}) FROM records "
        f"WHERE {_OURS} AND kind IN ('setup', 'result') {_NEWEST} LIMIT {WINDOW}",
        *ours,
    )
    ideas = clusters.group({row[0]: row[4] for row in window})
    # Chains through thousands of old descriptions could join any recent ones, and no new work would undo that.
    lately = clusters.among(oid for _, oid in recent if oid in ideas)
    sizes = Counter(idea.cluster for idea in lately.values())
    shares = [size / sizes.total() for size in sizes.values()]
    is_monoculture = sizes.total() >= _FEWEST_FOR_MONOCULTURE and max(shares) >= _MONOCULTURE_SHARE

    leaders = listed("by_merit", "merit IS NOT NULL", _BEST)
    older = [each.id for each in leaders if each.id not in ideas]
    rows = [
        row for oid in older for row in index.rows("SELECT id, time, merit, follow_ons FROM records WHERE id = ?", oid)
    ]
    rows = [*sorted(rows, key=lambda row: (row[1], row[0])), *reversed(window)]
    candidates = [Candidate(*row[:4]) for row in rows if row[2] is not None]
    crowded = ideas[max(lately, key=lambda oid: lately[oid].size)].cluster if is_monoculture else None
    slots = fill_slots(candidates, ideas, all_work, crowded)

    ranking = "merit IS NOT NULL AND kind = 'result'"
    leaf, oldest_recent = f"{ranking} AND follow_ons = 0 AND (time, id)", recent[-1] if recent else (0, "")
    by_evidence = "ORDER BY evidence DESC, time DESC, id DESC"
    return Analysis(
        records=max(counts),
        leaders=leaders,
        frontier=listed("results", f"{leaf} >= (?3, ?4)", _BEST, *oldest_recent),
        abandoned=listed("by_merit", f"{leaf} < (?3, ?4)", _BEST, *oldest_recent),
        unverified=listed("by_merit", f"{ranking} AND status = 'unverified'", _BEST),
        contested=listed("contested", "status = 'contested'", _BEST),
        hypotheses=listed("untried", "kind = 'hypothesis' AND follow_ons = 0", by_evidence),
        failures=listed("setbacks", "is_setback", _NEWEST),
        insights=listed("insights", INSIGHTS, by_evidence),
        slots={slot: [index.listings("WHERE id = ?", oid)[0] for oid in ids] for slot, ids in slots.items()},
        top_cluster_share=max(shares, default=0.0),
        effective_clusters=exp(-fsum(share * log(share) for share in shares)) if shares else 0.0,
        monoculture=is_monoculture,
    )
