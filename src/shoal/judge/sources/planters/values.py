import random

from shoal.judge.sources.syntax import ParsedFile, words


class RandomValues:
    """Names and literals for planted code, which differ from run to run."""

    def __init__(self, file: ParsedFile, rng: random.Random) -> None:
        self._rng = rng
        self._taken = words(file.text)

    def word(self) -> str:
        """A word that the file does not have. No language has a keyword of this shape."""
        while True:
            length = self._rng.randint(3, 5)
            word = "".join(self._rng.choice(each) for each in ("bdgkmnprstz", "aeiou") * length)
            if word not in self._taken:
                self._taken.add(word)
                return word

    def numbers(self) -> tuple[int, int]:
        """Two numbers that differ."""
        first, second = self._rng.sample(range(100, 30_000), 2)
        return first, second

    def message(self) -> str:
        form = self._rng.choice(("got {}, want {}", "expected {} but was {}", "{} != {}", "expected {} to be {}"))
        return form.format(*self.numbers())
