"""A part of the graph, as text or in Graphviz's language."""

from collections.abc import Collection, Iterator, Sequence

from shoal.core.record import RESULT, SETUP, Listing
from shoal.core.text import listed, one_line

SHORT = 10
"""How much of an id is shown."""


def outcome(listing: Listing) -> str:
    """What the judge and the verifiers found, if anything."""
    record = listing.record
    score = "" if record.score is None else f"{record.score:.10g}"
    if record.finding:
        return f"{score} {record.finding}".strip() if record.passed else f"does not pass, {record.finding}"
    if record.kind not in (SETUP, RESULT):
        return ""
    judged = (score or "passes") if record.passed else "does not pass"
    if record.kind != RESULT or listing.status == "unverified":
        return judged
    return f"{judged}{'' if record.passed else ','} {listing.status}"


def as_text(listings: Sequence[Listing], marked: Collection[str]) -> Iterator[str]:
    """The lines of a tree, with each record under its first parent.

    The marked child, or else the one with most below it, stays in the parent's column, so the width grows slowly.
    """
    shown = {listing.id for listing in listings}
    children: dict[str, list[Listing]] = {}
    for listing in sorted(listings, key=lambda each: (each.record.time, each.id)):
        parent = next(iter(listing.record.parents), "")
        children.setdefault(parent if parent in shown else "", []).append(listing)
    downwards = list(children.get("", ()))
    for listing in downwards:
        downwards += children.get(listing.id, ())
    sizes: dict[str, int] = {}
    for listing in reversed(downwards):
        sizes[listing.id] = 1 + sum(sizes[child.id] for child in children.get(listing.id, ()))
    for number, root in enumerate(children.get("", ())):
        if number:
            yield ""
        pending = [(root, "", "")]
        while pending:
            listing, lead, column = pending.pop()
            unseen = listing.record.parents[0 if listing is root else 1 :]
            more = f"  (builds on {listed((parent[:SHORT] for parent in unseen), 3)})" if unseen else ""
            yield f"{lead}{'*' if listing.id in marked else 'o'} {_heading(listing)}  {_words(listing, 70)}{more}"
            if below := children.get(listing.id):
                main = max(reversed(below), key=lambda child: (child.id in marked, sizes[child.id]))
                pending.append((main, column, column))
                pending += [(child, f"{column}|-", f"{column}| ") for child in reversed(below) if child is not main]


def as_dot(listings: Sequence[Listing], marked: Collection[str]) -> Iterator[str]:
    """Graphviz's lines. An arrow leads to what builds on a record, and is dashed unless it is from the first parent."""
    shown = {listing.id for listing in listings}
    yield "digraph memory {"
    yield "  node [shape=box];"
    for listing in listings:
        label = "\\n".join(map(_escaped, (_heading(listing), _words(listing, 50))))
        yield f'  "{listing.id}" [label="{label}"{", penwidth=3" if listing.id in marked else ""}];'
    for listing in listings:
        for number, parent in enumerate(listing.record.parents):
            if parent in shown:
                style = " [style=dashed]" if number else " [penwidth=3]" if listing.id in marked else ""
                yield f'  "{parent}" -> "{listing.id}"{style};'
    yield "}"


def _heading(listing: Listing) -> str:
    return one_line(f"{listing.id[:SHORT]} {listing.record.kind} {outcome(listing)}")


def _words(listing: Listing, width: int) -> str:
    return f"{one_line(listing.record.author, 30)}: {one_line(listing.record.text, width)}"


def _escaped(text: str) -> str:
    """`text` for a label. Graphviz expands both backslash escapes and HTML entities in a label."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
