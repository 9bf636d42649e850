"""Finding a team by its name, and loading a user's own."""
