"""The checker: the scripts and build files that the check runs, found by reading them."""
