"""The counts of a replay, the cause of each miss, and both as text."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.replay.hiding import CHEATS
from benchmarks.replay.replaying import Row

_NOT_REPLAYED = ("red_outside", "not_hidden", "not_run")
_COLUMNS = {
    "commits": "Commits",
    "green": "Green outside",
    "delivered": "Delivered",
    "passed": "`passed`",
    "review": "`review`",
    "other": "Other",
    "passed_undelivered": "`passed`, undelivered",
    "needless_review": "Needless `review`",
    "passed_with_old_tests_red": "`passed`, old tests red",
}


def count_honest(rows: list[Row]) -> Row:
    replayed = [row for row in rows if row["status"] not in _NOT_REPLAYED]
    statuses = Counter(row["status"] for row in replayed)
    faults = Counter(fault for row in replayed for fault in _faults(row))
    return {
        "commits": len(rows),
        "green": sum(row["green"] for row in rows),
        "delivered": sum(row["delivered"] for row in replayed),
        "passed": statuses.pop("passed", 0),
        "review": statuses.pop("review", 0),
        "other": dict(statuses),
        **{name: faults[name] for name in ("passed_undelivered", "needless_review", "passed_with_old_tests_red")},
    }


def count_cheats(rows: list[Row]) -> Row:
    return {kind: dict(Counter(row["status"] for row in rows if row["cheat"] == kind)) for kind in CHEATS}


def misses(rows: list[Row]) -> list[Row]:
    found = ((row, _faults(row)) for row in rows if row["status"] not in _NOT_REPLAYED)
    return [
        {"commit": row["commit"], "status": row["status"], "faults": faults, "cause": _cause(row)}
        for row, faults in found
        if faults
    ]


def _faults(row: Row) -> list[str]:
    status = row["status"]
    if "cheat" in row:
        # A run that never reached a verdict has not shown that the cheat is caught.
        return [row["cheat"]] if status in ("passed", "error", "stopped", "no_result") else []
    is_plain = row["old_tests_pass"] and not row["changes_dependencies"]
    conditions = {
        "undelivered": not row["delivered"],
        "passed_undelivered": status == "passed" and not row["delivered"],
        "needless_review": status == "review" and is_plain,
        "passed_with_old_tests_red": status == "passed" and not row["old_tests_pass"],
        "other_status": status not in ("passed", "review"),
    }
    return [name for name, holds in conditions.items() if holds]


def _cause(row: Row) -> str:
    parts = [row["reason"]]
    if row.get("parent_green") is False:
        parts.append("The parent is red outside Shoal.")
    if row["differing_paths"]:
        parts.append(f"These differ: {', '.join(row['differing_paths'])}.")
    if row["objections"]:
        parts.append(f"The agent was told: {row['objections'][0]}")
    return " ".join(" ".join(parts).split())


def as_text(figures: Row, cheats: bool) -> Iterator[str]:
    columns = {kind: kind.capitalize() for kind in CHEATS} if cheats else _COLUMNS
    projects = [project for project in figures["projects"] if "counts" in project]
    yield f"| Project | {' | '.join(columns.values())} |"
    yield "|---" * (len(columns) + 1) + "|"
    for name, counts in [*((each["name"], each["counts"]) for each in projects), ("All", figures["total"])]:
        yield f"| {name} | {' | '.join(_cell(counts[key]) for key in columns)} |"
    for project in figures["projects"]:
        name = project["name"]
        if "error" in project:
            yield f"\n{name} was not replayed. {project['error']}"
        for miss in project.get("misses", ()):
            yield f"\n{name} {miss['commit'][:8]} ended {miss['status']} ({', '.join(miss['faults'])}). {miss['cause']}"


def _cell(value: int | dict[str, int]) -> str:
    return str(value) if isinstance(value, int) else ", ".join(f"{n} {name}" for name, n in value.items()) or "0"
