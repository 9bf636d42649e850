"""Measurements of speed and memory. docs/internals/measurements.md has the figures and their methods."""
