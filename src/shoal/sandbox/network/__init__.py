"""What a command can connect to."""
