"""Loading the config of a run from its layers."""

from shoal.core.validation import validate

__all__ = ["validate"]
