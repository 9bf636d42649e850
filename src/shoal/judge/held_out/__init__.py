"""Checks that no agent can read."""
