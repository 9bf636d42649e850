"""Calibrates when two descriptions count as one idea. The descriptions are model-written and model-labelled."""

import json
import tempfile
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

from shoal.core.similarity import likeness
from shoal.memory.clusters import open_similarity

# For each task, its ideas; for each idea, three ways to say it. Only descriptions of one task are paired.
TASKS = {
    "packing": [
        (
            "Sort pieces by area, largest first",
            "Place the largest pieces first",
            "Order pieces by descending cell count before placing",
        ),
        (
            "Try all rotations and reflections of each piece",
            "Consider every rotation of a piece when placing it",
            "Allow mirrored and rotated orientations",
        ),
        (
            "Search over several rectangle widths",
            "Try a range of widths and keep the best rectangle",
            "Sweep the board width around the square root of the area",
        ),
        (
            "Use a skyline heuristic for placement",
            "Skyline placement: put each piece at the lowest point",
            "Track column heights and fill the lowest gap of the skyline",
        ),
        (
            "Fill leftover holes with small pieces",
            "Keep small pieces back to plug holes at the end",
            "Final pass that puts monominoes into remaining holes",
        ),
        (
            "Store the grid as bitmasks for speed",
            "Use bitmask rows to speed up overlap checks",
            "Faster collision tests with bitwise operations on the grid",
        ),
    ],
    "tour": [
        (
            "Add 2-opt local search",
            "Improve the tour with 2-opt moves until none helps",
            "Reverse segments to remove crossing edges (2-opt)",
        ),
        (
            "Build the tour by nearest neighbour",
            "Start from a greedy nearest neighbour tour",
            "Always visit the closest unvisited city next",
        ),
        (
            "Use simulated annealing",
            "Simulated annealing with a slower cooling schedule",
            "Accept worse tours with a probability that falls with temperature",
        ),
        (
            "Restart from several random cities and keep the best tour",
            "Multiple random restarts",
            "Run 20 restarts with different starting cities",
        ),
        (
            "Precompute the distance matrix",
            "Cache distances between cities in a matrix",
            "Look distances up in a table instead of recomputing them",
        ),
        (
            "Evolve a population of tours with crossover",
            "Genetic algorithm with order crossover",
            "Genetic search with a larger population and mutation",
        ),
    ],
    "training": [
        ("Lower the learning rate to 3e-4", "Reduce the learning rate from 1e-3 to 5e-4", "Halve the learning rate"),
        ("Add dropout of 0.1 after attention", "Raise dropout to 0.2", "Regularise with dropout in every layer"),
        ("Increase the batch size to 128", "Double the batch size", "Train with larger batches"),
        ("Increase the number of layers to 8", "Make the model deeper: 12 layers", "Add two more transformer layers"),
        (
            "Tie input and output embeddings",
            "Share the embedding weights with the output layer",
            "Weight tying between the embedding and the softmax",
        ),
        ("Clip gradients at norm 1.0", "Add gradient clipping", "Limit the gradient norm to stop loss spikes"),
    ],
    "kernel": [
        (
            "Tile the loops to fit the L1 cache",
            "Cache blocking with 64x64 tiles",
            "Block the matrix loops into tiles of 32",
        ),
        (
            "Vectorise the inner loop with AVX2",
            "Use AVX2 intrinsics for the multiply",
            "SIMD instructions in the inner loop",
        ),
        ("Unroll the inner loop by 4", "Unroll the inner loop 8 times", "Manual loop unrolling"),
        (
            "Parallelise the outer loop with OpenMP",
            "Split rows across OpenMP threads",
            "Use several threads for the outer loop",
        ),
        (
            "Transpose B before multiplying",
            "Store the second matrix transposed for contiguous reads",
            "Transpose matrix B so that access is sequential",
        ),
        ("Prefetch the next row", "Add software prefetch hints", "Prefetch data two iterations ahead"),
    ],
}


def pairs(task: str) -> list[tuple[str, str, bool]]:
    texts = [(text, idea) for idea in TASKS[task] for text in idea]
    return [(one, other, first == second) for (one, first), (other, second) in combinations(texts, 2)]


def calibrate(alike: Callable[[str, str], float]) -> dict[str, list[int]]:
    """At each threshold, how many pairs of one idea are joined, and how many of different ideas."""
    scored = [(alike(one, other), is_same) for task in TASKS for one, other, is_same in pairs(task)]
    return {
        f"{step / 20:.2f}": [
            sum(score >= step / 20 for score, is_same in scored if is_same == same) for same in (True, False)
        ]
        for step in range(19)
    }


def main() -> None:
    figures = {"words": calibrate(likeness)}
    with tempfile.TemporaryDirectory() as folder:
        if cosine := getattr(open_similarity(Path(folder)), "cosine", None):
            figures["embeddings"] = calibrate(cosine)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
