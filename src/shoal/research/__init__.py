"""Candidates that branch and compete: judging them, recording them in the memory, and choosing the winner."""
