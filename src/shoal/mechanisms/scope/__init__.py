"""Limits on which files a task may change."""
