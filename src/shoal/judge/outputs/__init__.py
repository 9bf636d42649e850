"""Large files that the judge's commands make, kept outside git."""
