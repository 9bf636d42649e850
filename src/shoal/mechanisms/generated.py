"""Files that a program wrote, and that nobody should split, review or count."""

import re

from pathspec import GitIgnoreSpec

_LOCK_FILES = GitIgnoreSpec.from_lines(
    ["*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*-lock.yaml", "npm-shrinkwrap.json", "go.sum"]
)
_OUTPUT = GitIgnoreSpec.from_lines(
    [
        *("*.min.js", "*.min.css", "*.map", "*.snap", "*.generated.*", "*_generated.*", "*.g.dart", "*.designer.cs"),
        *("*_pb2.py", "*_pb2.pyi", "*_pb2_grpc.py", "*.pb.go", "*.pb.cc", "*.pb.h"),
        *("generated/", "__generated__/", "vendor/", "third_party/", "node_modules/"),
    ]
)
_DATA = (".json", ".jsonl", ".csv", ".tsv", ".svg", ".ipynb", ".po")
_NOTICE = re.compile(
    r"@generated|DO NOT EDIT|(?i:^\W*(this (file|code) (is|was|has been) )?(auto(matically)?[- ]?|code )?"
    r"generated (by|from|with|file)\b)",
    re.MULTILINE,
)
_NOTICE_LINES = 8


def is_lock_file(path: str) -> bool:
    return _LOCK_FILES.match_file(path.lower())


def is_generated(path: str, text: str) -> bool:
    opening = "\n".join(text[:2000].splitlines()[:_NOTICE_LINES])
    return is_lock_file(path) or _OUTPUT.match_file(path.lower()) or bool(_NOTICE.search(opening))


def is_data(path: str) -> bool:
    return path.lower().endswith(_DATA)
