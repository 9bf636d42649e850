"""Reading settings from files and flags, and merging them."""
