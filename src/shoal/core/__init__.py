"""Errors, plain values, and the protocols that the layers share."""
