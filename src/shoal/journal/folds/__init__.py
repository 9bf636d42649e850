"""Summaries of a run, each computed by reading its events in order."""
