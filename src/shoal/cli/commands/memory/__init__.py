"""The `shoal memory` commands."""
