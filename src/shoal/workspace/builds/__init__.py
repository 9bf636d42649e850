"""Reusing build folders from one copy to the next."""
