import re
from collections import Counter
from itertools import accumulate

from shoal.core.text import excerpt

_WORD = re.compile(r"\w+|[^\w\s]")
_LEAST_SHARE = 0.4
_MOST_BYTES = 3000


def nearest_match(text: str, wanted: str) -> str:
    """The numbered lines of `text` that are most like `wanted`, or "". The time is linear in the sizes of both."""
    lines, sought = text.removesuffix("\n").split("\n"), wanted.strip("\n").split("\n")
    missing = Counter(feature for line in sought for feature in _features(line))
    total, height = missing.total(), min(len(sought), len(lines))
    features = [[each for each in _features(line) if each in missing] for line in lines]
    sizes = [0, *accumulate(map(len, lines))]
    shared, best, start = 0, (0, 0), 0
    # A window of as many lines slides down the file, and counts the features that it shares with the text.
    for end, entering in enumerate(features, 1):
        for feature in entering:
            shared += missing[feature] > 0
            missing[feature] -= 1
        for feature in features[end - height - 1] if end > height else ():
            missing[feature] += 1
            shared -= missing[feature] > 0
        if end >= height and (score := (shared, -abs(sizes[end] - sizes[end - height] - len(wanted)))) > best:
            best, start = score, end - height
    if not best[0] or best[0] < total * _LEAST_SHARE:
        return ""
    is_spacing = "".join(wanted.split()) in "".join("".join(lines[start : start + height]).split())
    shown = range(max(0, start - 1), min(len(lines), start + height + 1))
    numbered = excerpt("\n".join(f"{at + 1}\t{lines[at]}" for at in shown), _MOST_BYTES)
    return f"The nearest match{' differs only in spacing' if is_spacing else ''}:\n{numbered}"


def _features(line: str) -> list[str]:
    """A line's words and signs. A long word counts by its ends too, so that one with a wrong letter is half there."""
    return [
        part for word in _WORD.findall(line) for part in ((word[:4], word[-4:], word) if len(word) > 3 else (word,))
    ]
