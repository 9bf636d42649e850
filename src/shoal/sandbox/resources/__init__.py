"""Sharing the machine's cores, memory and GPUs among commands."""
