"""The settings of a run: their schema, their loading, and which of them a repository may set."""
