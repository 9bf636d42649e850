"""One run: the hub, the merge queue and landing rules, start, stop and resume."""
