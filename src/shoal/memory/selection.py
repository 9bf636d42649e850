"""Choosing what to build on."""

from shoal.core.record import Analysis, Listing, Slot


def choose(analysis: Analysis, turn: int) -> tuple[Slot, Listing] | None:
    """What the `turn`th piece of work should build on. None if there is nothing."""
    return None
