"""Names and literals for planted code, which differ from run to run."""

import random

from shoal.judge.sources.syntax import File, words


class Values:
    def __init__(self, file: File, chance: random.Random) -> None:
        self._chance = chance
        self._taken = words(file.text)

    def word(self) -> str:
        """One that the file does not have. No language has a keyword of this shape."""
        while True:
            length = self._chance.randint(3, 5)
            word = "".join(self._chance.choice(each) for each in ("bdgkmnprstz", "aeiou") * length)
            if word not in self._taken:
                self._taken.add(word)
                return word

    def numbers(self) -> tuple[int, int]:
        """Two that differ."""
        first, second = self._chance.sample(range(100, 30_000), 2)
        return first, second

    def message(self) -> str:
        form = self._chance.choice(("got {}, want {}", "expected {} but was {}", "{} != {}", "expected {} to be {}"))
        return form.format(*self.numbers())
