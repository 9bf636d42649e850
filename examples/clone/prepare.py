"""Write the held-out cases beside the project. They hold only inputs: the installed od gives the right results."""

import json
import random
import struct
import sys
from pathlib import Path

SEED = 1971
CASES = 200
LETTERS = ["-a", "-b", "-c", "-d", "-i", "-l", "-o", "-s", "-x"]
TYPES = ["a", "c", "f4", "f8", *(kind + size for kind in "doux" for size in "1248CSIL")]
MISTAKES = [["-A", "q"], ["-t", "y"], ["-t", "d5"], ["-j", "9999"], ["-N", "few"], ["-y"], ["--slow"], ["nowhere"]]


def some_bytes(draw: random.Random) -> bytes:
    words = ["shoal", "of", "small", "fish", "\n", "\t", "\0", "café"]
    pieces = [
        draw.randbytes(draw.randint(1, 40)),
        " ".join(draw.choices(words, k=draw.randint(1, 12))).encode(),
        draw.randbytes(1) * draw.randint(30, 90),
        struct.pack("<fd", draw.randint(-999, 999) / 8, draw.uniform(-1e6, 1e6)),
    ]
    return b"".join(draw.sample(pieces, draw.randint(1, 3)))


def some_options(draw: random.Random) -> list[str]:
    others = [
        ["-A", draw.choice("doxn")],
        ["-j", draw.choice([str, hex])(draw.randint(0, 12))],
        [f"--read-bytes={draw.randint(1, 70)}"],
        [f"-w{draw.choice([8, 16, 24, 32])}"],
        ["-v"],
        [f"--endian={draw.choice(['big', 'little'])}"],
    ]
    options = draw.sample(others, draw.randint(0, 3))
    if draw.random() < 0.05:
        options.append(["-S", str(draw.randint(1, 5))])
    else:
        for _ in range(draw.choice([0, 1, 1, 1, 2, 3])):
            by_type = ["-t", draw.choice(TYPES) + draw.choice(["", "", "z"])]
            options.append(draw.choice([by_type, by_type, [draw.choice(LETTERS)]]))
    if draw.random() < 0.08:
        options.append(draw.choice(MISTAKES))
    return [word for option in options for word in option]


def case(number: int, draw: random.Random) -> str:
    sources = draw.choice([[], ["one"], ["one"], ["one", "two"], ["one", "-"]])
    lines = [f"[case.{number:03}]", f"args = {json.dumps(some_options(draw) + sources)}"]
    for source in sources or ["-"]:
        key = "stdin" if source == "-" else f"files.{source}"
        lines.append(f'{key} = {{ hex = "{some_bytes(draw).hex()}" }}')
    return "\n".join(lines) + "\n"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: python prepare.py PROJECT_DIR")
    folder, draw = Path(__file__).with_name("held-out"), random.Random(SEED)
    folder.mkdir(exist_ok=True)
    (folder / "mixed.toml").write_text("\n".join(case(number, draw) for number in range(CASES)))


if __name__ == "__main__":
    main()
