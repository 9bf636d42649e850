def is_palindrome(text: str) -> bool:
    """Whether the letters and digits read the same backwards, ignoring case."""
    raise NotImplementedError
