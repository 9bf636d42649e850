"""Splitting files that have grown too large to share."""
