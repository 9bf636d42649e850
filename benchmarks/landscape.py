"""Simulates ways of choosing a parent on a landscape with a near, low hill and a far, high one."""

import argparse
import asyncio
import json
import math
import random
import tempfile
from pathlib import Path
from statistics import median

from shoal.core.record import RESULT, SETUP, Record
from shoal.memory.memory import Memory
from shoal.memory.selection import choose

POLICIES = ("greedy", "random", "diverse")
_AGENTS, _STEP, _REGION, _DECOY_DISTANCE = 6, 1.0, 2.0, 3.0


def height(point: complex, decoy: complex, summit: complex | None) -> float:
    """The low hill is 1 high and slopes everywhere. The high one is 2 high, and shows only from close by."""
    return max(1 - abs(point - decoy) / 10, -math.inf if summit is None else 2 - abs(point - summit) / 2)


async def search(folder: Path, policy: str, seed: int, distance: float, evaluations: int) -> float:
    """The best height found. The high hill is `distance` from the low one, or with 0 absent.

    A seed gives every policy the same landscape and the same sequence of steps.
    """
    steps, picks = random.Random(seed), random.Random(f"picks {seed}")
    heading = steps.uniform(0, math.tau)
    decoy = _DECOY_DISTANCE * _unit(heading)
    # It lies to the side of the way up from the start, or beyond the top.
    summit = decoy + distance * _unit(heading + steps.uniform(-math.pi / 2, math.pi / 2)) if distance else None
    memory, points = Memory(folder, "simulation"), {}

    async def publish(point: complex, number: int, *parents: str) -> tuple[str, complex]:
        # As an agent would, it names the approach and not the exact point.
        text = f"region{int(point.real // _REGION) + 500}x{int(point.imag // _REGION) + 500}"
        record = Record(
            RESULT if parents else SETUP, text, f"agent-{number % _AGENTS}", "simulation", number, parents=parents,
            evaluator="height", passed=True, scores=(height(point, decoy, summit),),
        )  # fmt: skip
        return await memory.publish(record), point

    try:
        points.update([await publish(0j, 0)])
        for first in range(0, evaluations, _AGENTS):
            analysis, work = await memory.analyze("height"), []
            for turn in range(first, min(first + _AGENTS, evaluations)):
                if policy == "diverse":
                    parent = choose(analysis, turn)[1].id
                else:
                    parent = analysis.leaders[0].id if policy == "greedy" else picks.choice(list(points))
                step = complex(steps.gauss(0, _STEP), steps.gauss(0, _STEP))
                work.append(publish(points[parent] + step, turn + 1, parent))
            points.update(await asyncio.gather(*work))
        return (await memory.analyze("height")).leaders[0].record.score
    finally:
        await memory.close()


def _unit(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--evaluations", type=int, default=300)
    parser.add_argument("--distances", type=float, nargs="+", default=[0, 7, 9])
    arguments = parser.parse_args()
    for distance in arguments.distances:
        for policy in POLICIES:
            found = []
            for seed in range(arguments.seeds):
                with tempfile.TemporaryDirectory(prefix="shoal-landscape-") as folder:
                    found.append(asyncio.run(search(Path(folder), policy, seed, distance, arguments.evaluations)))
            escaped = [seed for seed, best in enumerate(found) if best > 1]
            row = {"distance": distance, "policy": policy, "escaped": escaped, "median_best": round(median(found), 3)}
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
