"""Running a check, and turning its results into a stored verdict."""
