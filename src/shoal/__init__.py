"""Shoal puts a team of coding agents on one goal and returns a branch that it checked itself.

The command line, the config keys and the stored formats are public. Every Python module is internal.
"""
