"""The kinds of run: work that lands on the trunk, a contest of candidates, and a merge."""
