"""Call `tour` on each list of points on stdin, and write its answers. The scorer runs this as another process."""

import json
import random
import runpy
import sys
from contextlib import redirect_stdout


def answers(instances):
    tour = runpy.run_path("tour.py")["tour"]
    for points in instances:
        random.seed(0)  # So that a heuristic that uses chance gets the same score every time.
        yield tour([tuple(point) for point in points])


if __name__ == "__main__":
    instances = json.load(sys.stdin)
    with redirect_stdout(sys.stderr):
        orders = list(answers(instances))
    json.dump(orders, sys.stdout)
