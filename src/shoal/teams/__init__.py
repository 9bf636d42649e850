"""The built-in teams."""
