"""The field guide, a folder of advice that agents keep for each other."""
