"""Calling models. `catalog.py` turns a config into a `ModelSpec`, and `caller.py` makes the calls."""
