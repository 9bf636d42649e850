"""Sums are kept in whole units, so that no rounding builds up and a claim that fits exactly is granted."""

UNITS_A_DOLLAR = 10**12


def units(usd: float | None) -> int:
    dollars, fraction = divmod(usd or 0.0, 1)
    return int(dollars) * UNITS_A_DOLLAR + round(fraction * UNITS_A_DOLLAR)
