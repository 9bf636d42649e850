def edit_distance(a: str, b: str) -> int:
    """The fewest insertions, deletions and substitutions that turn a into b."""
    raise NotImplementedError
