"""Choosing what to build on."""

from shoal.core.record import Analysis, Listing, Slot


def choose(analysis: Analysis, turn: int) -> tuple[Slot, Listing] | None:
    """What the `turn`th piece of work should build on. None if there is nothing."""
    slots = [slot for slot, offered in analysis.slots.items() if offered]
    if analysis.monoculture:
        slots = [slot for slot in slots if slot != "exploit"] or slots
    if not slots:
        return None
    lap, place = divmod(turn, len(slots))
    offered = analysis.slots[slots[place]]
    return slots[place], offered[lap % len(offered)]
