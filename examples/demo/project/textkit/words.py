def count_words(text: str) -> dict[str, int]:
    """How often each word occurs, in lowercase. Whitespace separates words."""
    raise NotImplementedError


def initials(name: str) -> str:
    """The first letter of each word, in uppercase."""
    raise NotImplementedError
