"""Workspaces on this machine: their files, their commands, and the factory that assembles them."""
