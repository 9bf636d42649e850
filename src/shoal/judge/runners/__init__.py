"""Results by test from cargo, go and node, and samples of their tests and of pytest's."""
