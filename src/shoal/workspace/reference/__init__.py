"""A program that agents can run and cannot read."""
