"""A run's folder, read from outside the process that runs it."""
