"""Print the mean share of its rectangle that pack.py fills, or say why its answer is void and exit with 1."""

import argparse
import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryFile

MEGABYTES = 16


class Void(Exception):
    """The answer gets no score."""


def at_origin(cells):
    left, bottom = map(min, zip(*cells, strict=True))
    return {(x - left, y - bottom) for x, y in cells}


def orientations(cells):
    for _ in range(4):
        yield at_origin(cells)
        yield at_origin([(-x, y) for x, y in cells])
        cells = [(-y, x) for x, y in cells]


def is_cell(value):
    return isinstance(value, list) and len(value) == 2 and type(value[0]) is type(value[1]) is int


def density(pieces, placed):
    if not isinstance(placed, list):
        raise Void("the answer is not a list of pieces")
    if len(placed) != len(pieces):
        raise Void(f"{len(placed)} pieces are placed, not {len(pieces)}")
    owners = {}
    for number, (piece, cells) in enumerate(zip(pieces, placed, strict=True)):
        if not isinstance(cells, list) or not all(map(is_cell, cells)):
            raise Void(f"piece {number} is not a list of [x, y] in whole numbers")
        if len(cells) != len(piece) or at_origin(cells) not in orientations(piece):
            raise Void(f"piece {number} does not have its shape")
        for x, y in cells:
            if (owner := owners.setdefault((x, y), number)) != number:
                raise Void(f"pieces {owner} and {number} overlap at [{x}, {y}]")
    width, height = (max(axis) - min(axis) + 1 for axis in zip(*owners, strict=True))
    return Fraction(len(owners), width * height)


def solve(pieces, seconds):
    # Files, not pipes: a solver that prints without end must not fill this process's memory.
    with TemporaryFile() as output, TemporaryFile() as errors:
        command = [sys.executable, "-E", "-S", "-B", "pack.py"]
        try:
            ended = subprocess.run(
                command, input=json.dumps(pieces).encode(), stdout=output, stderr=errors, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise Void(f"pack.py took more than {seconds:g} seconds") from None
        if ended.returncode:
            errors.seek(max(0, errors.tell() - 300))
            last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Void(f"pack.py failed: {last_line or f'exit code {ended.returncode}'}")
        if output.tell() > MEGABYTES * 2**20:
            raise Void(f"pack.py printed more than {MEGABYTES} MB")
        output.seek(0)
        try:
            return json.loads(output.read(MEGABYTES * 2**20))
        except (ValueError, RecursionError):
            raise Void("what pack.py printed is not JSON") from None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=Path)
    parser.add_argument("--seconds", type=float, default=5, help="for each instance")
    options = parser.parse_args()
    shares = []
    for pieces in json.loads(options.instances.read_bytes()):
        try:
            shares.append(density(pieces, solve(pieces, options.seconds)))
        except Void as reason:
            sys.exit(f"Void, on the instance of {len(pieces)} pieces: {reason}")
        print(f"{len(pieces)} pieces fill {float(shares[-1]):.2%}")
    print(float(sum(shares) / len(shares)))
