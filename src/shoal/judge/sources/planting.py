"""Makes the real tests of a file fail in place."""

import random
from dataclasses import dataclass

from shoal.judge.sources.declared import Declared


@dataclass(frozen=True)
class Planted:
    source: bytes
    tests: tuple[Declared, ...] = ()

    def must_fail(self, test: str) -> bool:
        return False


def plant(path: str, source: bytes, chance: random.Random) -> Planted:
    return Planted(source)
