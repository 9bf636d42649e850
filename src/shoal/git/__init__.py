"""Git plumbing: objects, trees in memory, packs."""
