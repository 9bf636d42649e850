from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from shoal.judge.runners import cargo, go, nextest, node, unittest
from shoal.judge.runners.junit import CheckResults


@dataclass(frozen=True)
class TestRunner:
    """A test runner from which the judge gets results by test."""

    name: str
    read: Callable[[str, str], CheckResults] | None = None
    """Reads `NAME.record`. It is also given the check's working folder, for a runner that reports absolute paths."""
    filters: Callable[[Iterable[str]], set[str]] | None = None
    """Turns tests' names into the runner's own filters. The shim finds a sample of those in `NAME.sample`."""
    has_shim: bool = True
    """Whether `scripts/NAME` takes the place of the program of that name on PATH."""
    helpers: Mapping[str, str] = field(default_factory=dict)
    """Further files of `scripts`, by their paths beside the shims."""


# Coverage tools leave out what lies in a folder of this name.
_FOR_NODE = {f"node_modules/{name}": f"node-{name}" for name in ("exit.cjs", "mocha.cjs", "reporter.cjs", "vitest.mjs")}

RUNNERS = (
    TestRunner("cargo", cargo.read, cargo.filters),
    TestRunner("nextest", nextest.read, has_shim=False, helpers={"nextest": "nextest"}),  # Cargo's shim starts it.
    TestRunner("go", go.read, go.filters, helpers={"go-package": "go-package"}),
    TestRunner("node", node.read, node.filters, helpers=_FOR_NODE),
    TestRunner("unittest", unittest.read, has_shim=False),  # Python loads its hooks at start-up, like those for pytest.
    TestRunner("ctest"),  # Like Maven and Gradle, it leaves files for `left_behind.py`.
)
