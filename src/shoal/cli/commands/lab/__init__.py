"""The commands for studies and their tasks."""
