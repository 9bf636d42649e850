"""What a result proves and which tests it changed, for the page."""

from dataclasses import asdict

from shoal.journal.reports.evidence import changed_tests_heading, changed_tests_of, proof_facts, suite_edits
from shoal.web.source import Document, Source

_MOST_NAMES = 500


def evidence(source: Source) -> Document:
    tests = changed_tests_of(source.progress)
    return {
        "facts": [
            {"text": fact.text, "names": fact.names[:_MOST_NAMES], "more": len(fact.names[_MOST_NAMES:])}
            for fact in proof_facts(source.progress)
        ],
        "heading": changed_tests_heading(len(tests)),
        # As pairs, since two names may be the same once keys are taken out of them.
        "edits": [asdict(edit) | {"failures": list(edit.failures.items())} for edit in suite_edits(tests)],
    }
