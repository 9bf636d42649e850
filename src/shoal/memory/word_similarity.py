from collections import defaultdict
from collections.abc import Mapping, Sequence

from shoal.core.similarity import terms

THRESHOLD = 0.25
"""The least `likeness` of near texts. docs/internals/measurements.md has its calibration."""
_MOST_TERMS = 40


class WordSimilarity:
    """Tells which descriptions are near each other, by the words that they share.

    A set of places is the bits of an integer, so a text is compared with all the others at once.
    """

    def __init__(self) -> None:
        self._terms: dict[int, frozenset[str]] = {}
        self._with_term: defaultdict[str, int] = defaultdict(int)
        self._of_size = [0] * (_MOST_TERMS + 1)

    def put(self, texts: Mapping[int, str]) -> None:
        for place, text in texts.items():
            if place in self._terms:
                self._toggle(place)
            self._terms[place] = frozenset(sorted(terms(text))[:_MOST_TERMS] or [text])
            self._toggle(place)

    def near(self, places: Sequence[int]) -> list[int]:
        wanted = {self._terms[place] for place in places}
        small_enough = {size: self._small_enough(size) for size in set(map(len, wanted))}
        found = {words: self._near(words, small_enough[len(words)]) for words in wanted}
        return [found[self._terms[place]] for place in places]

    def _near(self, words: frozenset[str], small_enough: list[int]) -> int:
        sharing = [-1]  # At each index, the texts that have at least so many of the words.
        for word in words:
            having = self._with_term[word]
            for count in range(len(sharing), 0, -1):
                if both := sharing[count - 1] & having:
                    if count == len(sharing):
                        sharing.append(both)
                    else:
                        sharing[count] |= both
        near = 0
        for texts, fitting in zip(sharing, small_enough, strict=False):
            near |= texts & fitting
        return near

    def _small_enough(self, size: int) -> list[int]:
        """At each index, the texts for which that many words shared with a text of `size` reach the threshold."""
        return [
            sum(
                texts
                for other, texts in enumerate(self._of_size)
                if texts and shared and other >= shared and shared / (size + other - shared) >= THRESHOLD
            )
            for shared in range(size + 1)
        ]

    def _toggle(self, place: int) -> None:
        bit = 1 << place
        self._of_size[len(self._terms[place])] ^= bit
        for word in self._terms[place]:
            self._with_term[word] ^= bit
            if not self._with_term[word]:
                del self._with_term[word]
