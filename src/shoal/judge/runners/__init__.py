"""Results by test from the runners that a check starts, and samples of their tests."""
