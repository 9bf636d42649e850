"""Providers, prices, the rate limiter and the ledger."""
