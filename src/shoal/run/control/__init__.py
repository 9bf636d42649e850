"""What acts on a live run from outside: the user's requests, its limits and its hooks."""
