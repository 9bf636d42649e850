"""The manual's pages, and the commands that they show."""

import re
import shlex
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def page(name):
    return (ROOT / "docs" / name).read_text()


def shell_blocks(text):
    return re.findall(r"(?ms)^ *```(?:sh|bash)\n(.*?)^ *```", text)


def shell_lines(text):
    return [line for block in shell_blocks(text) for line in block.replace("\\\n", " ").splitlines()]


def shoal_commands(line):
    """The arguments of each call of `shoal` in a line of shell."""
    if not re.search(r"\bshoal ", line):
        return []
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    parts = [list(part) for _, part in groupby(words, lambda word: word in ("&&", "||", ";", "|", ">", "&"))]
    return [part[part.index("shoal") + 1 :] for part in parts if "shoal" in part]
