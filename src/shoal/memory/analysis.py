"""How the work under one evaluator stands."""

from shoal.core.record import Analysis
from shoal.memory.index import Index


def analyze(index: Index, evaluator: str) -> Analysis:
    best = index.listings("WHERE evaluator = ? AND merit IS NOT NULL ORDER BY merit DESC, time, id LIMIT 10", evaluator)
    [(count,)] = index.rows("SELECT count(*) FROM records WHERE evaluator = ?", evaluator)
    return Analysis(count, best, slots={"exploit": best[:3]} if best else {})
