"""Commit0-style tasks: a Python library without its function bodies. See docs/lab/benchmarks.md."""
