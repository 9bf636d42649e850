"""Parameters of which `make test` runs some, and `make test-all` all."""

import pytest


def thorough(*values):
    """One row of a `parametrize` that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def mainly(kept, values):
    """All of `values`, with each but `kept` left to `make test-all`."""
    return [value if value == kept else thorough(value) for value in values]


def slow(*values):
    """One row of a `parametrize` that CI and `make test-all` run, and `make test` does not."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_but(kept, values):
    """All of `values`, with each but `kept` left to CI and `make test-all`."""
    return [value if value == kept else slow(value) for value in values]
