"""Holding a result to the starting commit's tests, runner settings and protected files."""
