def to_roman(number: int) -> str:
    """Write a positive number in Roman numerals."""
    raise NotImplementedError
