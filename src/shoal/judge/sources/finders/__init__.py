"""For each language, the tests that a syntax tree declares."""
