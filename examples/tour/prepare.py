"""Write the visible instances into PROJECT_DIR, and the held-out ones beside this file."""

import argparse
import json
from pathlib import Path
from random import Random

SIZES = (20, 30, 40, 50, 60)
SIDE = 1000


def write_instances(folder, seed):
    random = Random(seed)
    instances = [[divmod(place, SIDE) for place in random.sample(range(SIDE * SIDE), size)] for size in SIZES]
    folder.mkdir(exist_ok=True)
    # One file, because an instance added to a folder would not be protected.
    (folder / "instances.json").write_text(json.dumps(instances) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", metavar="PROJECT_DIR", type=Path)
    write_instances(parser.parse_args().project, "visible")
    write_instances(Path(__file__).parent / "held-out", "held out")
