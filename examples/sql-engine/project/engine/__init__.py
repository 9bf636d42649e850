"""An in-memory SQL engine. SPEC.md says what it must do."""
