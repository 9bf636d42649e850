"""Counting the lines that each landing adds and removes."""
