"""Choosing a run's result, writing it to the user's repository, and saying what it is worth."""
