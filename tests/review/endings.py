"""A stored run with an ending of the test's choice, for the views that need a whole run."""

import asyncio

from msgspec.structs import replace

from shoal.core.proof import ChangedTest, Proof
from shoal.journal import events as e
from shoal.journal.reader import JournalReader
from shoal.journal.writer import Journal
from tests.journal.test_stored_formats import restore

DIFF = """\
--- a/tests/test_price.py
+++ b/tests/test_price.py
@@ -1,2 +1,2 @@
 def test_rounding():
-    assert price(2.5) == 2
+    assert price(2.5) == 3
"""
REASON = "The goal asks for halves to round up."
ROUNDING = ChangedTest(
    "tests.test_price::test_rounding", "assert 3 == 2", ("tests/test_price.py",), DIFF, REASON, "worker-1"
)
PROOF = Proof(
    went_green=True,
    fixed=("t::fixed",),
    new_failed_before=("t::new_a", "t::new_b"),
    new_passed_before=("t::old_news",),
    removed=("t::gone",),
    skipped=("t::always", "t::lately"),
    newly_skipped=("t::lately",),
)


def stored_run(project, status="review", changed=(ROUNDING,), proof=PROOF):
    run = restore(project, 1)
    with JournalReader(run.journal) as reader:
        ending = replace(
            reader.last(e.SessionEnded),
            status=status,
            reason="It passes only with changed tests." if status == "review" else "Work was left undone.",
            take="git merge shoal/run",
            tests_passed=37,
            tests_total=37,
            proof=proof,
            changed_tests=list(changed),
        )

    async def write():
        journal = Journal(run.journal)
        await journal.commit(ending)
        await journal.close()

    asyncio.run(write())
    return run
