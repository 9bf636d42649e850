import posixpath
from collections.abc import Iterator
from typing import NamedTuple


class Invocation(NamedTuple):
    """One simple command that the user's `setup` or check runs."""

    words: list[str]
    folders: list[str]
    """Where it may run, likeliest first."""

    @property
    def text(self) -> str:
        return " ".join(self.words)

    def values(self, *options: str) -> Iterator[str]:
        """The values that it gives for any of these options."""
        for before, word in zip(self.words, self.words[1:], strict=False):
            if before in options:
                yield word
            for option in options:
                joined = f"{option}=" if option.startswith("--") else option
                if word.startswith(joined) and word != joined:
                    yield word.removeprefix(joined)

    def places(self, word: str) -> list[str]:
        """The paths from the root that `word` may mean, likeliest first. A variable stands for any of the folders."""
        word = word.rpartition("\0")[2].lstrip("/") if "\0" in word else word
        return [path_from(folder, word) for folder in self.folders]


def path_from(folder: str, path: str) -> str:
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined
