"""Prices, and the ledger that keeps the caps."""
