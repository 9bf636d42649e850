"""Reviewers who each see one side of a piece of work."""
