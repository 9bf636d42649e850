def slugify(title: str) -> str:
    """Find the runs of letters and digits in the lowercased title, and join them with hyphens."""
    raise NotImplementedError
