"""Write the visible instances into PROJECT_DIR, and the held-out ones beside this file."""

import argparse
import json
from pathlib import Path
from random import Random

SIZES = (100, 300, 1000, 3000, 10_000)
MOST_CELLS = 10
STEPS = ((1, 0), (-1, 0), (0, 1), (0, -1))


def grow_piece(random):
    cells, size = [(0, 0)], random.randint(1, MOST_CELLS)
    while len(cells) < size:
        (x, y), (right, up) = random.choice(cells), random.choice(STEPS)
        if (x + right, y + up) not in cells:
            cells.append((x + right, y + up))
    left, bottom = map(min, zip(*cells, strict=True))
    return sorted((x - left, y - bottom) for x, y in cells)


def write_instances(folder, seed):
    random = Random(seed)
    instances = [[grow_piece(random) for _ in range(size)] for size in SIZES]
    folder.mkdir(exist_ok=True)
    # One file, because an easy instance added to a folder would not be protected.
    (folder / "instances.json").write_text(json.dumps(instances, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", metavar="PROJECT_DIR", type=Path)
    write_instances(parser.parse_args().project, "visible")
    write_instances(Path(__file__).parent / "held-out", "held out")
