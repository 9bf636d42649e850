"""Preparing a run, and refusing one that cannot work, before anything is spent."""
