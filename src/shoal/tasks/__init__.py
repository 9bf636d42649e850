"""Who does what: tasks, handoffs and messages."""
