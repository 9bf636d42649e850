"""Results by test from the test runners that a check starts.

To add a runner, write two files and add a row to `RUNNERS` in `table.py`. `go` is a short example.

1. `scripts/NAME` is a shim. It goes first on the check's PATH, runs the real program with options for results by test,
   and appends those to `NAME.record` beside itself.
2. `NAME.py` has `read`, which turns that record into `CheckResults`.

A runner that writes a JUnit report needs no code, since the user's command can name `{junit}`.
"""
