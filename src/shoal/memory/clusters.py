"""Grouping descriptions into ideas: two that are near each other are one idea, and so is any chain of such."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol

from shoal.core.text import one_line
from shoal.memory.word_similarity import WordSimilarity

WINDOW = 5000
"""The most descriptions that are grouped."""
_FEW = 50


class Similarity(Protocol):
    """A way to tell which texts are near each other. Texts are known by their places."""

    def put(self, texts: Mapping[int, str]) -> None:
        """Add texts. Each replaces what was at its place."""

    def near(self, places: Sequence[int]) -> list[int]:
        """For each place, the places whose text is near its own, as the bits of an integer."""


class Idea(NamedTuple):
    """The cluster that a record belongs to."""

    cluster: int
    """Equal for the records of one cluster, and otherwise meaningless."""
    size: int
    near_duplicates: int


def open_similarity(folder: Path) -> Similarity:
    """Embeddings if the `embed` extra is installed, which lets the model be downloaded. Otherwise shared words."""
    if all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        try:
            from shoal.memory.embedding_similarity import EmbeddingSimilarity

            return EmbeddingSimilarity(folder, WINDOW)
        except Exception as error:  # These libraries' errors have no common base.
            logging.getLogger(__name__).warning(
                "The embedding model cannot be loaded, so ideas are compared by their words: %s", one_line(str(error))
            )
    return WordSimilarity()


class Clusters:
    """Groups descriptions. It remembers which are near, so that each call compares only the new ones."""

    def __init__(self, similarity: Similarity) -> None:
        self._similarity = similarity
        self._places: dict[str, int] = {}
        self._near: dict[int, int] = {}

    def group(self, texts: Mapping[str, str]) -> dict[str, Idea]:
        """The idea of each text. `texts` are by record id, and at most `WINDOW`."""
        self._update(texts)
        return self.among(texts)

    def among(self, ids: Iterable[str]) -> dict[str, Idea]:
        """Group some of the last call's records as if there were no others."""
        places = {oid: self._places[oid] for oid in ids}
        ideas, everyone = {}, sum(1 << place for place in places.values())
        left = everyone
        while left:
            members, unseen = [], 1 << left.bit_length() - 1
            left ^= unseen
            while unseen:
                members.append(place := unseen.bit_length() - 1)
                reached = self._near[place] & left
                left ^= reached
                unseen ^= reached | 1 << place
            for place in members:
                ideas[place] = Idea(members[0], len(members), (self._near[place] & everyone).bit_count() - 1)
        return {oid: ideas[place] for oid, place in places.items()}

    def _update(self, texts: Mapping[str, str]) -> None:
        places = {oid: place for oid, place in self._places.items() if oid in texts}
        if len(places) == len(texts) == len(self._places):
            return
        kept, taken = sum(1 << place for place in places.values()), set(places.values())
        free = (place for place in range(WINDOW) if place not in taken)
        new = {oid: next(free) for oid in texts if oid not in places}
        self._places = {}  # If the similarity fails, the next call starts again.
        self._similarity.put({place: texts[oid] for oid, place in new.items()})
        present = kept | sum(1 << place for place in new.values())
        # Past a few, comparing everything again is quicker than telling each old text of its new neighbours.
        near = {place: self._near[place] & kept for place in taken} if len(new) <= _FEW else {}
        asked = [place for place in (*taken, *new.values()) if place not in near]
        for place, row in zip(asked, self._similarity.near(asked), strict=True):
            near[place] = row & present | 1 << place
            for old in _bits(row & kept if len(new) <= _FEW else 0):
                near[old] |= 1 << place
        self._places, self._near = places | new, near


def _bits(number: int) -> Iterator[int]:
    while number:
        yield (highest := number.bit_length() - 1)
        number ^= 1 << highest
