"""For each language, the edits that carry embedded tests from one version of a file to another."""
