"""Replays the history of real repositories through `shoal run`, and compares its verdicts with the facts."""
