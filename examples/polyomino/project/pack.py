"""Read pieces from stdin, and write where their cells go. README.md has the rules."""

import json
import sys


def pack(pieces):
    """Side by side in one row, as they come."""
    placed, left = [], 0
    for piece in pieces:
        placed.append([(left + x, y) for x, y in piece])
        left += 1 + max(x for x, _ in piece)
    return placed


if __name__ == "__main__":
    print(json.dumps(pack(json.load(sys.stdin))))
