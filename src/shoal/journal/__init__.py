"""Durable events in SQLite."""
