"""Focused changes that may pass the gate although they break other code."""
