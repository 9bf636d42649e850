"""What a result shows about the tests, and which of them a person has to look at."""

from msgspec import Struct


class ChangedTest(Struct, frozen=True, omit_defaults=True):
    """A test or checker of the starting commit whose original form does not pass on the result."""

    test: str
    """Its name; that of its module, if the original cannot be loaded; "the check"; or "the checker"."""
    failure: str
    """What becomes of its original form."""
    files: tuple[str, ...] = ()
    diff: str = ""
    reason: str = ""
    """The agent's reason for the change. Empty if none gave any."""
    agent: str = ""


class Untested(Struct, frozen=True, omit_defaults=True):
    """A change that the check ran without: a requirement that was not installed, or a source that was not compiled."""

    path: str
    name: str = ""
    """A package, or the shared build output that a source is not in."""
    wanted: str | None = None
    """What is now asked of the package `name`. Empty if it was removed, and None for a source."""


class Proof(Struct, frozen=True, omit_defaults=True):
    """The tests of the result, against those of the starting commit. With only an exit code, the lists are empty."""

    went_green: bool = False
    """Whether anything, a test or the check as a whole, fails on the starting code and passes now."""
    fixed: tuple[str, ...] = ()
    """The tests that failed at the start, and pass now in their original form."""
    new_failed_before: tuple[str, ...] = ()
    """New or extended tests that fail on the starting code, and pass now."""
    new_passed_before: tuple[str, ...] = ()
    """New tests that pass on the starting code too."""
    new_not_compared: tuple[str, ...] = ()
    """New tests that pass, and were not run on the starting code: the result did not pass, or they lie in new code."""
    removed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """All the tests that the result skips."""
    newly_skipped: tuple[str, ...] = ()
    """Those of `skipped` that the start did not skip."""
