"""For each language, the edits that make a test fail once its own statements have run."""
