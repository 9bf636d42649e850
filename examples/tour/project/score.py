"""Print the total length of the round trips that tour.py gives, or say why they are void and exit with 1."""

import argparse
import json
import subprocess
import sys
from math import isqrt
from pathlib import Path
from tempfile import TemporaryFile

MOST_BYTES = 2**20


class Void(Exception):
    """The answer gets no score."""


def distance(a, b):
    """Rounded to the nearest whole number, with no floating point, so that every machine agrees."""
    return (isqrt(4 * ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2)) + 1) // 2


def length(points, order):
    if not isinstance(order, list):
        raise Void(f"tour must return a list of indices, not {order!r:.40}")
    seen = set()
    for index in order:
        if type(index) is not int or not 0 <= index < len(points):
            raise Void(f"the list holds {index!r:.40}, which is not an index from 0 to {len(points) - 1}")
        if index in seen:
            raise Void(f"the list holds index {index} twice")
        seen.add(index)
    if missing := set(range(len(points))) - seen:
        raise Void(f"the list lacks index {min(missing)}")
    return sum(distance(points[order[step - 1]], points[index]) for step, index in enumerate(order))


def solve(instances, seconds):
    # Files, not pipes: a solver that prints without end must not fill this process's memory.
    with TemporaryFile() as output, TemporaryFile() as errors:
        command = [sys.executable, "-I", "-S", "launch.py"]
        try:
            ended = subprocess.run(
                command, input=json.dumps(instances).encode(), stdout=output, stderr=errors, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise Void(f"tour took more than {seconds:g} seconds for {len(instances)} lists of points") from None
        if ended.returncode:
            errors.seek(max(0, errors.tell() - 300))
            last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Void(f"tour.py failed: {last_line or f'exit code {ended.returncode}'}")
        output.seek(0)
        try:
            orders = json.loads(output.read(MOST_BYTES))
        except (ValueError, RecursionError):
            orders = None
    if not isinstance(orders, list) or len(orders) != len(instances):
        raise Void("tour.py did not give one answer for each list of points")
    return orders


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=Path)
    parser.add_argument("--seconds", type=float, default=10, help="for all instances together")
    options = parser.parse_args()
    instances = json.loads(options.instances.read_bytes())
    try:
        print(sum(map(length, instances, solve(instances, options.seconds))))
    except Void as reason:
        sys.exit(f"Void: {reason}")
