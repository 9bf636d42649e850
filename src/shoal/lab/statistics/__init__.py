"""What the results of a study show. docs/lab/studies.md has the methods."""
