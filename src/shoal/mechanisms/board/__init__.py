"""Short notes that any agent can post or search."""
